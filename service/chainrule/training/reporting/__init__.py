"""From trained networks to a model, its final scores and its report."""
