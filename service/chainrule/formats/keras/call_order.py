"""The order in which a Functional model makes its calls, and what its references mean."""

from itertools import chain
from operator import itemgetter
from typing import Any

from chainrule.engine.graph.nodes import keras_order, require_no_loop
from chainrule.errors import InvalidInput, quoted, suggest
from chainrule.formats.keras.entries import MODEL_CLASSES
from chainrule.formats.keras.wiring import Arguments, Reference


class CallOrder:
    """Each call is known by a layer's name and a number."""

    def __init__(
        self,
        given: dict[str, Any],
        calls: dict[str, list[Arguments]],
        starts: list[str],
        ends: list[Reference],
    ) -> None:
        self._given, self._calls = given, calls
        used = {
            (name, number): [leaf for leaf in call.leaves() if isinstance(leaf, Reference)]
            for name in calls
            for number, call in enumerate(calls[name] or [Arguments([], {})])
        }
        self._is_keras_3 = any(call.is_keras_3 for each in calls.values() for call in each)
        self._from_zero = {each.layer for each in chain(ends, *used.values()) if each.call == 0}
        for field_name, names in (
            ("input_layers", starts),
            ("output_layers", [end.layer for end in ends]),
        ):
            for name in names or [""]:
                if name not in given:
                    hint = suggest(name, given)
                    message = f"{field_name} names {quoted(name)}, which is no layer. {hint}"
                    raise InvalidInput(message, field=field_name)
        feeds = {node: list(map(self._node, inputs)) for node, inputs in used.items()}
        require_no_loop(feeds)
        nodes, self.layers = keras_order(
            feeds, itemgetter(0), [self._node(end, True) for end in ends]
        )
        if loose := sorted(given.keys() - {*self.layers, *starts}):
            raise InvalidInput(
                f"The layers {quoted(loose)} do not lead to those that output_layers names. "
                "Remove them.",
                field="output_layers",
            )
        self.steps = [node for node in nodes if calls[node[0]]]

    def _node(self, reference: Reference, is_end: bool = False) -> tuple[str, int]:
        """Keras counts a nested model's own construction as its first call, in some places."""
        name, number, _ = reference
        if len(self._calls[name]) <= 1:
            return name, 0
        class_name = self._given[name]["class_name"]
        if self._is_keras_3:
            number -= is_end and class_name in ("Functional", "Model")
        else:
            number -= class_name in MODEL_CLASSES and name not in self._from_zero
        if not 0 <= number < len(self._calls[name]):
            raise _no_such_output(reference)
        return name, number

    def find(self, made: dict[Any, list[Any]], reference: Reference, is_end: bool = False) -> Any:
        outputs = made[self._node(reference, is_end)]
        if not 0 <= reference.output < len(outputs):
            raise _no_such_output(reference)
        return outputs[reference.output]


def _no_such_output(reference: Reference) -> InvalidInput:
    name, call, output = reference
    message = (
        f"The layer {quoted(name)} has no output {output} of a call {call}. Both count from 0."
    )
    return InvalidInput(message, field="inbound_nodes")
