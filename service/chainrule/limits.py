"""Bounds on what one request may ask for, each set well above real use."""

from chainrule.errors import TooLarge

MB = 1 << 20
GB = 1 << 30

UPLOAD_BYTES = 16 * GB
DECOMPRESSED_BYTES = 32 * GB
# JSON is parsed whole, and takes several times its size in memory.
JSON_BYTES = 256 * MB
JSON_DEPTH = 64
JSON_VALUES = 20_000_000
ARCHITECTURE_BYTES = 8 * MB
# An architecture that is sent as a string has every quote escaped.
DEFINITION_BYTES = 2 * ARCHITECTURE_BYTES
MODEL_FILE_BYTES = 2 * GB
TABLE_COLUMNS = 20_000
SHEET_CELLS = 10_000_000
IMAGE_BYTES = 64 * MB
IMAGE_PIXELS = 64_000_000
PHOTOS = 1_000_000
PREDICTION_PHOTOS = 1_000

LAYERS = 3_000
PARAMETERS = 200_000_000
ONNX_PARAMETERS = 80_000_000
# For one row: the values that one layer makes and works with, and those of all layers together.
VALUES_PER_LAYER = 100_000_000
VALUES_PER_ROW = 500_000_000
# A network's inputs, and its outputs.
NAMED_ARRAYS = 256
EPOCHS = 1_000_000
PREDICTION_ROWS = 100_000
PREDICTION_FILE_ROWS = 2_000_000
PREDICTION_CELLS = 50_000_000
FORECAST_ROWS = 1_000_000
FORECAST_STEPS = 10_000
# The weights of a traced network and the values that its rows make, together.
TRACE_VALUES = 30_000_000
# Of one orthogonal matrix that a request draws, which takes many times its memory.
ORTHOGONAL_VALUES = 25_000_000
SWEEP_TRIALS = 1_000
# About the memory that each sign stands for, where a number is 1. Equal keys share one text.
_JSON_WEIGHTS = {b",": 1, b"[": 2, b"{": 4, b'":': -1.5, b'"': 1}


def check_limit(amount: int, limit: int, what: str, fix: str) -> None:
    if amount > limit:
        raise TooLarge(
            f"{what} is {amount:,}, and the limit is {limit:,}. {fix}", code="limit_exceeded"
        )


def check_json_size(text: bytes) -> None:
    """Before parsing."""
    if len(text) * 4 > JSON_VALUES:
        fix = "Send less in one request, or send NPY, CSV or JSON Lines."
        count = 0
        for sign, weight in _JSON_WEIGHTS.items():
            count += int(weight * text.count(sign))
            check_limit(count, JSON_VALUES, "The JSON's count of values", fix)


def check_layer_count(count: int, inputs: int) -> None:
    """The input layers are not counted, since Keras adds them by itself."""
    check_limit(inputs, NAMED_ARRAYS, "The number of inputs", "Join some.")
    check_limit(count - inputs, LAYERS, "The number of layers", "Use fewer layers.")
