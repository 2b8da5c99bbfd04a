"""The benchmark's network for MLServer. Run in a folder that holds weights.npz.

As a script, it saves the network for MLServer's own scikit-learn runtime.
"""

from forward import B1, B2, B3, W1, W2, W3, forward
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class Tuned(MLModel):
    async def predict(self, payload):
        output = forward(NumpyCodec.decode_input(payload.inputs[0]))
        outputs = [NumpyCodec.encode_output("predictions", output)]
        return InferenceResponse(model_name=self.name, outputs=outputs)


if __name__ == "__main__":
    import joblib
    from sklearn.neural_network import MLPRegressor

    network = MLPRegressor(hidden_layer_sizes=(64, 32)).partial_fit(W1.T, B1)
    network.coefs_, network.intercepts_ = [W1, W2, W3], [B1, B2, B3]
    network.out_activation_ = "logistic"
    joblib.dump(network, "model.joblib")
