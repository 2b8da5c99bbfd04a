"""The HTTP API: one module for each resource and each serving protocol."""
