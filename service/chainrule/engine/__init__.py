"""Backpropagation on NumPy arrays, with Keras's names, defaults and formulas."""
