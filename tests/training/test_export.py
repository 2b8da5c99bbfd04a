"""The layers that training adds around a network mean the same in real Keras."""

import numpy as np
import pytest

from tests.formats.keras.models import real
from tests.training.runs import birds, dense, table_of, trained


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
@pytest.mark.parametrize(("graph", "target"), [(None, "kind"), (None, "mass"), (dense(1), "mass")])
def test_keras_predicts_what_a_table_model_predicts(tmp_path, package, graph, target):
    columns = birds()
    table = table_of(tmp_path, **columns)
    model = trained(table, graph, target=target, features=["wing"], epochs=2).result().model
    (path := tmp_path / "model.h5").write_bytes(model.to_files()["weights.h5"])
    exported = real(package).models.load_model(path, compile=False)
    # The user's own network takes the raw numbers.
    x = columns["wing"][:, None] if graph else model.encode(table)[0]
    np.testing.assert_allclose(exported(x), model.predict(table).predictions, rtol=1e-4, atol=1e-5)
