"""Predictions and evaluations from stored versions, whatever protocol asks for them."""
