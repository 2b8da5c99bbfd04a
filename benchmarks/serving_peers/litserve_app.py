"""The benchmark's network behind LitServe. Run in a folder that holds weights.npz."""

import sys

import litserve
import numpy as np
from forward import forward


class Network(litserve.LitAPI):
    def decode_request(self, request):
        return np.asarray(request["instances"], np.float32)

    def predict(self, x):
        return forward(x)

    def encode_response(self, output):
        return {"predictions": output.tolist()}


if __name__ == "__main__":
    server = litserve.LitServer(Network(), accelerator="cpu")
    server.run(
        host="127.0.0.1", port=int(sys.argv[1]), log_level="warning", generate_client_file=False
    )
