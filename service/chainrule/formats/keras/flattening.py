"""A model's config, with any models nested in it, as one flat list of layers and their uses."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from chainrule.engine.layers import InputLayer, Layer, Shape, TimeDistributed
from chainrule.engine.layers.base import Call
from chainrule.errors import InvalidInput, all_at_once, quoted, within
from chainrule.formats.keras import entries
from chainrule.formats.keras.call_order import CallOrder
from chainrule.formats.keras.documents import class_and_config
from chainrule.formats.keras.entries import MODEL_CLASSES, name_of
from chainrule.formats.keras.layer_configs import (
    INPUT_CLASSES,
    require_float32,
    take_dtype,
    take_input_shape,
    translate_layer,
)
from chainrule.formats.keras.operations import is_operation, read_operation
from chainrule.formats.keras.wiring import Arguments, Reference, bind, read_calls, references
from chainrule.limits import check_layer_count


@dataclass
class Part:
    """A layer or a nested model, as a weights file knows it."""

    class_name: str
    name: str
    # Where a layer is in the flat list. A model has `parts` instead, in Keras's order.
    index: int | None = None
    parts: list["Part"] = field(default_factory=list)

    def leaves(self) -> list["Part"]:
        if self.index is not None:
            return [self]
        return [leaf for part in self.parts for leaf in part.leaves()]


class Output(NamedTuple):
    """One output of one use of a layer. `use` is an index into `FlatModel.uses`."""

    use: int
    number: int = 0


class Use(NamedTuple):
    """One call of a layer. `layer` is an index into `FlatModel.layers`."""

    layer: int
    inputs: list[Output]
    call: Call


class Input(NamedTuple):
    name: str = ""
    shape: Shape | None = None
    dtype: str | None = None


class Definition(NamedTuple):
    """A layer or a model, which may be used any number of times."""

    part: Part
    apply: Callable[[list[Output], Call], list[Output]]
    # The name, shape and dtype of each input, as far as its config declares them.
    inputs: list[Input]
    output_keys: tuple[str, ...] = ()


class _Context(NamedTuple):
    """What a layer inherits from the models that enclose it."""

    is_frozen: bool = False
    # In Keras 3, a layer of a frozen nested model can be set to train again.
    may_unfreeze: bool = False
    # How many TimeDistributed layers hold it.
    time_axes: int = 0
    is_nested: bool = False


@dataclass
class FlatModel:
    # The version of the Keras that wrote the config, as far as it is known: (2, 13) or just (3,).
    release: tuple[int, ...]
    layers: list[Layer] = field(default_factory=list)
    # In an order in which they can run, with the inputs first.
    uses: list[Use] = field(default_factory=list)
    _errors: list[InvalidInput] = field(default_factory=list)
    _dtypes: dict[Output, str | None] = field(default_factory=dict)

    def read(self, document: dict[str, Any]) -> tuple[Definition, list[Output]]:
        """The model, and its outputs."""
        model = self._define_model(document, _Context())
        if self._errors:
            raise all_at_once(self._errors)
        for given in model.inputs:
            self.layers.append(InputLayer(name=given.name))
            self._dtypes[self._use(len(self.layers) - 1, [], Call())[0]] = given.dtype
        return model, model.apply(list(self._dtypes), Call())

    def _use(self, index: int, inputs: list[Output], call: Call) -> list[Output]:
        self.uses.append(Use(index, inputs, call))
        check_layer_count(len(self.uses), len(self._dtypes))
        count = self.layers[index].called(**call._asdict()).output_count
        return [Output(len(self.uses) - 1, number) for number in range(count)]

    @contextmanager
    def _within(self, field: str, subject: str = "") -> Iterator[None]:
        """Like `within`, but it also applies to errors that are collected instead of raised."""
        count_before = len(self._errors)
        with within(field, subject):
            yield
        for error in self._errors[count_before:]:
            error.place(field, subject)

    def _define_model(self, entry: dict[str, Any], context: _Context) -> Definition:
        if isinstance(entry.get("config"), list):  # A Sequential, up to Keras 2.2.2.
            entry = entry | {"config": {"layers": entry["config"]}}
        class_name, config = class_and_config(entry, "model")
        is_sequential = class_name == "Sequential"
        with self._within("config"):
            entries.check_model(config, is_sequential)
            if config.get("trainable") is False:
                stays_frozen = context.is_frozen and not context.may_unfreeze
                may_unfreeze = context.is_nested and self.release >= (3,) and not stays_frozen
                context = context._replace(is_frozen=True, may_unfreeze=may_unfreeze)
            part = Part(class_name, str(config.get("name") or class_name.lower()))
            define = self._define_sequential if is_sequential else self._define_functional
            model = define(config, part, context._replace(is_nested=True))
        if len(model.inputs) == 1 and model.inputs[0].shape is None:
            model.inputs[0] = model.inputs[0]._replace(shape=entries.built_shape(entry, config))
        return model

    def _define_sequential(
        self, config: dict[str, Any], part: Part, context: _Context
    ) -> Definition:
        members: list[Definition] = []
        for position, entry in enumerate(config["layers"]):
            with self._within(f"layers.{position}", entries.subject(entry, position)):
                entries.check_entry(entry, is_sequential=True)
                if position and entry["class_name"] in INPUT_CLASSES:
                    raise InvalidInput("An InputLayer must come first. Move or remove it.")
                with self._collecting_errors():
                    members.append(self._define(entry, context))
        part.parts = [member.part for member in members]
        # As in Keras, a shape counts only where nothing earlier has set one.
        leading = members[: 1 + (config["layers"][0]["class_name"] in INPUT_CLASSES)]
        declared = [member.inputs[0] for member in leading] or [Input()]
        first = (
            next((v for v in values if v not in ("", None)), values[0])
            for values in zip(*declared, strict=True)
        )

        def apply(tensors: list[Output], call: Call) -> list[Output]:
            for member in members:
                tensors = member.apply(tensors, Call(always_predicts=call.always_predicts))
            return tensors

        return Definition(part, apply, [Input(*first)])

    @contextmanager
    def _collecting_errors(self) -> Iterator[None]:
        """Keep an InvalidInput instead of raising it, so that all are reported together."""
        try:
            yield
        except InvalidInput as error:
            self._errors.append(error)

    def _define_functional(
        self, config: dict[str, Any], part: Part, context: _Context
    ) -> Definition:
        given = {name_of(entry): entry for entry in config["layers"]}
        input_names = [
            each.layer for each in references(config.get("input_layers"), "input_layers")
        ]
        calls: dict[str, list[Arguments]] = {}
        members: dict[str, Definition] = {}
        bound: dict[str, list[tuple[list[Reference], Call]]] = {}
        for position, entry in enumerate(config["layers"]):
            with self._within(f"layers.{position}", entries.subject(entry, position)):
                entries.check_entry(entry, is_sequential=False)
                name = name_of(entry)
                calls[name] = read_calls(entry)
                entries.check_calls(entry, calls[name], input_names, given)
                with self._collecting_errors():
                    members[name], bound[name] = self._define_called(entry, calls[name], context)
        model_outputs = references(config.get("output_layers"), "output_layers")
        order = CallOrder(given, calls, input_names, model_outputs)
        keys = config["output_layers"]
        keys = (
            tuple(sorted(keys))
            if isinstance(keys, dict) and len(keys) == len(model_outputs)
            else ()
        )
        part.parts = [members[name].part for name in order.layers if name in members]

        def apply(tensors: list[Output], outer: Call) -> list[Output]:
            if len(tensors) != len(input_names):
                raise InvalidInput(
                    f"The model {quoted(part.name)} takes {len(input_names)} input(s)."
                )
            made = {
                (name, 0): members[name].apply([each], outer)
                for name, each in zip(input_names, tensors, strict=True)
            }
            for name, number in order.steps:
                inputs, call = bound[name][number]
                call = call._replace(always_predicts=call.always_predicts or outer.always_predicts)
                made[name, number] = members[name].apply(
                    [order.find(made, each) for each in inputs], call
                )
            return [order.find(made, each, is_model_output=True) for each in model_outputs]

        inputs = [members[name].inputs[0] for name in input_names if name in members]
        return Definition(part, apply, inputs or [Input()], keys)

    def _define_called(
        self, entry: dict[str, Any], calls: list[Arguments], context: _Context
    ) -> tuple[Definition, list[tuple[list[Reference], Call]]]:
        """Define a layer of a Functional model, and give the inputs and arguments of each call."""
        class_name, count_before = str(entry["class_name"]), len(self.layers)
        if class_name not in MODEL_CLASSES:
            config = class_and_config(entry, "layer")[1]
            if is_operation(class_name, config, calls):
                config["name"] = name_of(entry).replace("/", "_")
                layer, inputs = read_operation(class_name, config, calls)
                return self._define_layers([layer], name_of(entry), context), [(inputs, Call())]
        member = self._define(entry, context)
        is_model = member.part.index is None
        return member, [
            bind(call, self.layers[count_before:], is_model, self.release) for call in calls
        ]

    def _define(self, entry: dict[str, Any], context: _Context) -> Definition:
        if entry["class_name"] in MODEL_CLASSES:
            return self._define_model(entry, context)
        class_name, config = class_and_config(entry, "layer")
        shape, name = take_input_shape(class_name, config), name_of(entry)
        if name:
            config["name"] = name.replace("/", "_")
        if class_name in INPUT_CLASSES:
            return self._define_input(config, shape, Part(class_name, name))
        if context.may_unfreeze and config.get("trainable") is True:
            context = context._replace(is_frozen=False)
        inner = config.get("layer") if class_name == "TimeDistributed" else None
        if isinstance(inner, dict) and inner.get("class_name") in MODEL_CLASSES:
            if config.get("trainable") is False:
                context = context._replace(is_frozen=True, may_unfreeze=self.release >= (3,))
            with self._within("config.layer"):
                model = self._define_model(inner, context._replace(time_axes=context.time_axes + 1))
            return Definition(
                Part(class_name, name, None, model.part.parts), model.apply, [Input(shape=shape)]
            )
        layers = translate_layer(class_name, config, self.release < (3,))
        return self._define_layers(layers, name, context)._replace(inputs=[Input(shape=shape)])

    def _define_layers(self, layers: list[Layer], name: str, context: _Context) -> Definition:
        """Define one Keras layer, which may have become several engine layers in sequence."""
        start = len(self.layers)
        part = Part(type(layers[0]).__name__, name, start)
        for layer in layers:
            for _ in range(context.time_axes):
                layer = _time_distributed(layer)
            self.layers.append(
                layer.model_copy(update={"trainable": False}) if context.is_frozen else layer
            )
        check_layer_count(len(self.layers), len(self._dtypes))

        def apply(tensors: list[Output], call: Call) -> list[Output]:
            for index in range(start, start + len(layers)):
                tensors, call = self._use(index, tensors, call), Call()
            return tensors

        return Definition(part, apply, [Input()])

    def _define_input(self, config: dict[str, Any], shape: Shape | None, part: Part) -> Definition:
        dtype = take_dtype(config)
        with within("config"):
            name = InputLayer.parse(config).name

        def apply(tensors: list[Output], _: Call) -> list[Output]:
            # A nested model would cast its input to this dtype, and only float32 is supported.
            if dtype not in (self._dtypes.get(tensors[0]), "string"):
                require_float32(dtype)
            return tensors

        return Definition(part, apply, [Input(name, shape, dtype)])


def _time_distributed(layer: Layer) -> Layer:
    """Wrap one layer of a model that is inside TimeDistributed.

    A merge that works elementwise, or on an axis counted from the end, needs no wrapper.
    """
    if layer.mask_rules == ("any", "all") and getattr(layer, "axis", -1) < 0:
        return layer
    return TimeDistributed(name=layer.name, layer=layer)
