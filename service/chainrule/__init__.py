"""A REST service that trains Keras-style networks with its own backpropagation engine."""
