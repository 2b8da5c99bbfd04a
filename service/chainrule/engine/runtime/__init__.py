"""Compiling kernels, and replaying a program of them without the interpreter."""
