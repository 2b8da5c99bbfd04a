"""The order in which a Functional model makes its calls, and what its references mean."""

from itertools import chain
from operator import itemgetter
from typing import Any

from chainrule.engine.graph.nodes import keras_order, require_no_loop
from chainrule.errors import InvalidInput, quoted, suggest
from chainrule.formats.keras.entries import MODEL_CLASSES
from chainrule.formats.keras.wiring import Arguments, Reference


class CallOrder:
    """Sorts a Functional model's calls as Keras does. A call is (layer name, call number)."""

    def __init__(
        self,
        layer_entries: dict[str, Any],
        calls: dict[str, list[Arguments]],
        input_names: list[str],
        model_outputs: list[Reference],
    ) -> None:
        self._layer_entries, self._calls = layer_entries, calls
        used = {
            (name, number): [leaf for leaf in call.leaves() if isinstance(leaf, Reference)]
            for name in calls
            for number, call in enumerate(calls[name] or [Arguments([], {})])
        }
        self._is_keras_3 = any(call.is_keras_3 for each in calls.values() for call in each)
        # The layers whose call 0 is referred to, which shows that their calls are numbered from 0.
        self._numbered_from_zero = {
            each.layer for each in chain(model_outputs, *used.values()) if each.call == 0
        }
        for field_name, names in (
            ("input_layers", input_names),
            ("output_layers", [end.layer for end in model_outputs]),
        ):
            for name in names or [""]:
                if name not in layer_entries:
                    hint = suggest(name, layer_entries)
                    message = f"{field_name} names {quoted(name)}, which is no layer. {hint}"
                    raise InvalidInput(message, field=field_name)
        feeds = {node: list(map(self._node, inputs)) for node, inputs in used.items()}
        require_no_loop(feeds)
        nodes, self.layers = keras_order(
            feeds, itemgetter(0), [self._node(end, True) for end in model_outputs]
        )
        if unconnected := sorted(layer_entries.keys() - {*self.layers, *input_names}):
            raise InvalidInput(
                f"The layers {quoted(unconnected)} do not lead to those that output_layers names. "
                "Remove them.",
                field="output_layers",
            )
        self.steps = [node for node in nodes if calls[node[0]]]

    def _node(self, reference: Reference, is_model_output: bool = False) -> tuple[str, int]:
        """The call that a reference means, with calls numbered from 0.

        In some places Keras counts the construction of a nested model as its first call, so that
        the numbers in the file are one too high.
        """
        name, number, _ = reference
        if len(self._calls[name]) <= 1:
            return name, 0
        class_name = self._layer_entries[name]["class_name"]
        if self._is_keras_3:
            number -= is_model_output and class_name in ("Functional", "Model")
        else:
            number -= class_name in MODEL_CLASSES and name not in self._numbered_from_zero
        if not 0 <= number < len(self._calls[name]):
            raise _no_such_output(reference)
        return name, number

    def find(
        self,
        outputs_by_call: dict[Any, list[Any]],
        reference: Reference,
        is_model_output: bool = False,
    ) -> Any:
        """The output that a reference means, among those of the calls made so far."""
        outputs = outputs_by_call[self._node(reference, is_model_output)]
        if not 0 <= reference.output < len(outputs):
            raise _no_such_output(reference)
        return outputs[reference.output]


def _no_such_output(reference: Reference) -> InvalidInput:
    name, call, output = reference
    message = (
        f"The layer {quoted(name)} has no output {output} of a call {call}. Both count from 0."
    )
    return InvalidInput(message, field="inbound_nodes")
