"""One layer's config, as any Keras wrote it, turned into the engine's layers."""

import re
from typing import Any

from chainrule.engine.layers import Layer, Shape, TimeDistributed
from chainrule.errors import InvalidInput, quoted, within
from chainrule.formats.keras.documents import class_and_config

INPUT_CLASSES = ("InputLayer", "Input")

_CODE_LAYERS = ("Lambda", "TFSMLayer")
# Keras layers that the engine lacks. They are reported as unsupported, not as misspellings.
_UNSUPPORTED_LAYERS = re.compile(
    r".*3D(Transpose)?|ConvLSTM.*|LocallyConnected.*|CuDNN.*|.*Cells?|RNN|.*Lookup|Hash.*"
    r"|(Group|Unit|Spectral|RMS)Normalization|(Alpha|Gaussian)Dropout|(Additive|Group.*)Attention"
    r"|Random(Crop|Height|Width|Hue|Shear|Saturation)|CenterCrop|EinsumDense|ThresholdedReLU"
    r"|ActivityRegularization|CategoryEncoding|Discretization|Adaptive.*"
)
_KERAS_1_KEYS = {"nb_filter", "border_mode", "dim_ordering", "W_regularizer", "init"}
_ACTIVATION_LAYERS = ("Activation", "ELU", "LeakyReLU", "ReLU", "Softmax")


def take_input_shape(class_name: str, config: dict[str, Any]) -> Shape | None:
    """Remove every way of giving the shape of a row from `config`, and return the shape."""
    given = {key: config.pop(key, None) for key in ("batch_shape", "batch_input_shape")}
    shapes = {key: _shape(key, value)[1:] for key, value in given.items() if value is not None}
    single = "input_length" if class_name == "Embedding" else "input_dim"
    for key in ("input_shape", "shape" if class_name in INPUT_CLASSES else single):
        if (value := config.pop(key, None)) is not None:
            shapes[key] = _shape(key, value if isinstance(value, list) else [value])
    config.pop("batch_size", None)  # Every batch size gives the same predictions.
    if len(set(shapes.values())) > 1:
        raise InvalidInput(
            f"{' and '.join(shapes)} give different input shapes. Keep one of them.",
            field=f"config.{next(iter(shapes))}",
        )
    return next(iter(shapes.values()), None)


def _shape(key: str, value: object) -> Shape:
    if isinstance(value, list) and all(size is None or type(size) is int for size in value):
        return tuple(value)
    raise InvalidInput(
        f"{key} must hold whole numbers or null, not {quoted(value)}.", field=f"config.{key}"
    )


def take_dtype(config: dict[str, Any]) -> str:
    """Remove the layer's dtype or policy from `config`, and return its name."""
    dtype = config.pop("dtype", None) or "float32"
    if isinstance(dtype, dict):
        policy, settings = class_and_config(dtype, "dtype policy")
        return str(settings.get("name", policy))
    return str(dtype)


def require_float32(dtype: str) -> None:
    if dtype != "float32":
        raise InvalidInput(
            f"dtype={quoted(dtype)} is not supported: layers compute in float32. "
            "Build the model in float32, copy the weights into it and save it again.",
            code="unsupported_setting",
            field="dtype",
        )


def translate_layer(class_name: str, config: dict[str, Any], is_keras_2: bool) -> list[Layer]:
    """The layer, followed by its activation if that was given as a layer of its own."""
    _refuse_unsupported(class_name, config)
    dtype = take_dtype(config)
    # Early Keras 2 put the type of an Embedding's indices here.
    if (
        not (class_name == "Embedding" and dtype.startswith("int"))
        and class_name != "TextVectorization"
    ):
        with within("config"):
            require_float32(dtype)
    if config.get("dynamic") is False:
        del config["dynamic"]
    activation, following = config.get("activation"), []
    if isinstance(activation, dict) and "units" in config and "return_sequences" in config:
        raise InvalidInput(
            "A recurrent layer takes its activation by name.", field="config.activation"
        )
    if isinstance(activation, dict):
        following = _activation_layer(activation, config, is_keras_2)
        config["activation"] = "linear"
    elif activation == "softmax_v2":  # The name under which tf.nn.softmax is saved.
        config["activation"] = "softmax"
    if is_keras_2:
        _apply_keras_2_meanings(class_name, config)
    if class_name in ("Bidirectional", "TimeDistributed"):
        return _with_inner_layers(class_name, config, is_keras_2)
    if class_name in ("BatchNormalizationV1", "BatchNormalizationV2"):  # TensorFlow 1.13's names.
        class_name = "BatchNormalization"
    return [Layer.from_keras({"class_name": class_name, "config": config}), *following]


def _apply_keras_2_meanings(class_name: str, config: dict[str, Any]) -> None:
    for key in ("activation", "recurrent_activation"):
        if config.get(key) == "hard_sigmoid":
            config[key] = "hard_sigmoid_keras2"
    if class_name == "GRU":
        config.setdefault("reset_after", False)
    if class_name == "RandomContrast" and isinstance(factor := config.get("factor"), int | float):
        config["factor"] = [factor, factor]


def _with_inner_layers(class_name: str, config: dict[str, Any], is_keras_2: bool) -> list[Layer]:
    following: list[Layer] = []
    for key in ("layer", "backward_layer"):
        if config.get(key) is not None:
            with within(f"config.{key}", key):
                inner_class, inner = class_and_config(config[key], "layer")
                take_input_shape(inner_class, inner)
                config[key], *following = translate_layer(inner_class, inner, is_keras_2)
    wrapper = Layer.from_keras({"class_name": class_name, "config": config})
    return [wrapper, *(TimeDistributed(layer=layer) for layer in following)]


def _refuse_unsupported(class_name: str, config: dict[str, Any]) -> None:
    if class_name in _CODE_LAYERS:
        raise InvalidInput(
            f"{class_name} layers hold code, which is never run here. Use built-in layers "
            "instead, such as Rescaling, Add or Multiply.",
            code="unknown_layer",
            field="class_name",
        )
    if _UNSUPPORTED_LAYERS.fullmatch(class_name) or "." in class_name or ">" in class_name:
        cause = "Keras has it, and chainrule does not"
        cause = (
            cause
            if _UNSUPPORTED_LAYERS.fullmatch(class_name)
            else "it is custom code, which is never run here"
        )
        message = f"The layer {quoted(class_name)} is not supported: {cause}."
        raise InvalidInput(message, code="unknown_layer", field="class_name")
    old_keys = sorted(_KERAS_1_KEYS & config.keys())
    if old_keys:
        raise InvalidInput(
            f"{old_keys[0]} is a setting of Keras 1, whose models cannot be imported. "
            "Load the model in Keras 2.2 and save it again.",
            field=f"config.{old_keys[0]}",
        )


def _activation_layer(
    activation: dict[str, Any], owner: dict[str, Any], is_keras_2: bool
) -> list[Layer]:
    class_name, config = class_and_config(activation, "layer")
    if class_name not in _ACTIVATION_LAYERS or owner.get("activity_regularizer"):
        raise InvalidInput(
            f"activation {quoted(class_name)} is not supported inside this layer. "
            "Add it to the model as a layer of its own.",
            field="config.activation",
        )
    return translate_layer(class_name, config, is_keras_2)
