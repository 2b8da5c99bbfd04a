"""What training is made of: rows, losses, metrics, optimizers and callbacks."""
