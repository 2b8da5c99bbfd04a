"""From a request to a plan: every check is made and every setting resolved before queueing."""
