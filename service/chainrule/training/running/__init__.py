"""Carrying out a plan: its rows, and the networks that train on them."""
