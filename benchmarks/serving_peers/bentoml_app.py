"""The benchmark's network behind BentoML. Run in a folder that holds weights.npz."""

import bentoml
import numpy as np
from forward import forward

QUIET = {"workers": 1, "logging": {"access": {"enabled": False}}}


@bentoml.service(**QUIET)
class Usual:
    @bentoml.api
    def predict(self, instances: np.ndarray) -> dict:
        return {"predictions": forward(instances.astype(np.float32)).tolist()}


@bentoml.service(**QUIET, metrics={"enabled": False})
class Tuned:
    @bentoml.api
    async def predict(self, instances: list) -> dict:
        return {"predictions": forward(np.asarray(instances, np.float32)).tolist()}
