"""Keras files and array files, in and out."""
