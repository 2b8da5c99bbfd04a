"""From a job request and a dataset to a trained model and its report."""
