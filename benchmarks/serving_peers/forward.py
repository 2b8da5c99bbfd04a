"""The benchmark's network in plain NumPy, so that no peer pays for a framework."""

import numpy as np

W1, B1, W2, B2, W3, B3 = np.load("weights.npz").values()


def forward(x):
    hidden = np.maximum(np.maximum(x @ W1 + B1, 0) @ W2 + B2, 0)
    return 1 / (1 + np.exp(-(hidden @ W3 + B3)))
