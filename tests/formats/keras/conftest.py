import pytest

from tests.formats.keras.models import real


@pytest.fixture
def keras_3():
    return real("keras")


@pytest.fixture
def keras_2():
    return real("tf_keras")


@pytest.fixture(params=["keras", "tf_keras"])
def keras(request):
    """Runs the test with each Keras."""
    return real(request.param)
