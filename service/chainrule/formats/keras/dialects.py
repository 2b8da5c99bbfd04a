"""The differences between Keras 3 and tf-keras that decide which can load an exported model."""

from collections.abc import Iterator
from typing import Any, Literal, get_args

from chainrule.engine import layers
from chainrule.engine.graph import Graph, Node
from chainrule.engine.layers import Layer
from chainrule.engine.layers.arithmetic import Operation
from chainrule.engine.layers.base import MaskRelease
from chainrule.errors import InvalidInput
from chainrule.formats.keras.wiring import Reference, flattened, unbind

Keras = Literal[2, 3]

KERAS_2_HARD_SIGMOID = "hard_sigmoid_keras2"
# In files that we write, this key names the release whose masking rules apply. Keras ignores it.
MASK_RULES_KEY = "masks_follow_keras"

_NAMES: dict[Keras, str] = {2: "tf-keras", 3: "Keras 3"}
_MASK_LOST_IN_3_16 = (
    "reads a mask that Keras 3.16 loses on the way. For Keras 3.15, download with ?keras=3"
)
_ACTIVATIONS_OF_BOTH = {
    *("linear", "relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "tanh"),
    *("sigmoid", "softmax", "log_softmax", "softplus", "softsign", "exponential"),
}


class Dialects:
    """Which Keras can reproduce a graph, and whether one file can serve both."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._release = graph.masks_like
        self._masks = {release: _masks_read(graph, release) for release in get_args(MaskRelease)}
        # Each Keras that cannot reproduce the graph, with the reason.
        self._obstacles = [
            (keras, f"Layer {node.layer.name!r} {why}.")
            for node in graph.steps
            for keras, why in self._obstacles_in(node)
        ]
        self.compatible = {
            keras for keras in _NAMES if all(keras != version for version, _ in self._obstacles)
        }
        self._unportable_call = next(
            (node for node in graph.steps if self._needs_two_notations(node)), None
        )

    def portable(self, node: Node) -> Layer:
        """The node's layer, with an operation replaced by an equivalent Keras layer if possible.

        An operation that receives a mask is never replaced.
        """
        is_masked = any(any(masks.get(node.name, ())) for masks in self._masks.values())
        is_replaced = isinstance(node.layer, Operation) and not is_masked
        return (is_replaced and node.layer.as_layer()) or node.layer  # type: ignore[attr-defined]

    def _needs_two_notations(self, node: Node) -> bool:
        """Whether Keras 3 and tf-keras need this call in different notations.

        That is so for an operation, and for a call with a tensor among its keyword arguments. Keras
        3 reads all other calls in Keras 2's notation.
        """
        if isinstance(layer := self.portable(node), Operation):
            return True
        keywords = unbind(layer, [Reference("", 0, 0)] * len(node.inputs), False).keywords
        return any(isinstance(leaf, Reference) for leaf in flattened(keywords))

    def _obstacles_in(self, node: Node) -> Iterator[tuple[Keras, str]]:
        """Each Keras that cannot reproduce this node, with the reason."""
        layer = node.layer
        for activation in sorted(activations_of(layer) - _ACTIVATIONS_OF_BOTH):
            yield 3 if activation == KERAS_2_HARD_SIGMOID else 2, _activation_reason(activation)
        if isinstance(layer, layers.RandomContrast) and layer.value_range != (0, 255):
            yield 2, "has a value_range, which only Keras 3 takes"
        if isinstance(layer, layers.TextVectorization) and not layer.has_all_widths:
            yield 2, "has a list of ngrams, which only Keras 3 reads from a file"
        if isinstance(layer, layers.MultiHeadAttention) and layer.call.given_masks:
            yield 2, "is given the masks of its inputs, which only Keras 3 takes"
        own = "tf-keras" if self._release == "2" else f"Keras {self._release}"
        if self._masking_differs(node, "2"):
            yield 2, f"treats masks as {own} does"
        if self._masking_differs(node, "3.16"):
            yield (
                3,
                _MASK_LOST_IN_3_16 if self._release == "3.15" else f"treats masks as {own} does",
            )

    def _masking_differs(self, node: Node, release: MaskRelease) -> bool:
        """Whether the node could give other results under the masking rules of `release`."""
        layer = node.layer
        own, other = (self._masks[each].get(node.name, ()) for each in (self._release, release))
        if (release == "2") != (self._release == "2"):
            in_keras_3 = own if release == "2" else other
            if isinstance(layer, layers.Multiply | layers.Maximum | layers.Minimum):
                return any(in_keras_3)
            may_see_no_key = any(own[:1]) or layer.call.has_attention_mask
            if may_see_no_key and getattr(layer, "zeroes_masked", False):
                return True
        return layer.reads_masks and own != other

    @property
    def default(self) -> Keras | None:
        """The Keras that a download is for, or None where it is for both."""
        if len(self.compatible) == 2:
            return 3 if self._unportable_call else None
        return min(self.compatible, default=3)

    def chosen(self, keras: Keras | None) -> Keras | None:
        """The Keras to write for when `keras` is asked for, or None if one file serves both.

        Raises InvalidInput if that Keras cannot reproduce the model. A mask that only Keras 3.16
        loses is no reason to refuse, because the file still works in 3.15.
        """
        reasons = [why for version, why in self._obstacles if version == keras]
        if not all(_MASK_LOST_IN_3_16 in why for why in reasons):
            message = f"{_NAMES[keras or 3]} cannot reproduce this model. {' '.join(reasons)}"
            raise InvalidInput(message, code="incompatible", field="keras")
        return keras if self.default and keras else self.default

    def describe(self) -> dict[str, Any]:
        notes = list(dict.fromkeys(why for _, why in self._obstacles))
        if self._unportable_call and len(self.compatible) == 2:
            notes.append(
                f"Layer {self._unportable_call.layer.name!r} is called in a way that Keras 3 and "
                "tf-keras write differently. For tf-keras, download with ?keras=2."
            )
        fits = {keras for keras in self.compatible if self.default in (None, keras)}
        return {"keras_3": 3 in fits, "tf_keras": 2 in fits, "notes": notes}


def compatibility(graph: Graph) -> dict[str, Any]:
    """Which Keras reproduces the exported model, and why the other refuses to load it."""
    return Dialects(graph).describe()


def _masks_read(graph: Graph, release: MaskRelease) -> dict[str, tuple[Any, ...]]:
    """The masks on each node's inputs, by node name. The key "" has those on the graph's outputs.

    A mask is identified by its origin, so that the results for two releases can be compared.
    """
    masks: dict[str, Any] = {}
    read: dict[str, tuple[Any, ...]] = {}
    for node in graph.steps if graph.has_masks else ():
        layer, operands = node.layer, node.layer.operands(node.inputs)
        given = dict(zip(layer.call.given_masks, node.inputs[len(operands) :], strict=True))
        found = tuple(given.get(i, masks.get(name)) for i, name in enumerate(operands))
        ignores_masks = layer.overlooks_masks(release, len(operands))
        read[node.name] = (None,) * len(found) if ignores_masks else found
        rule, origins = layer.mask_rule(release), frozenset(filter(None, found))
        if layer.makes_mask:
            masks[node.name] = node.name
        elif rule == "keep":
            masks[node.name] = found[0]
        elif origins and (rule == "all" or (rule == "any" and all(found))):
            masks[node.name] = (rule, origins) if len(origins) > 1 else next(iter(origins))
        if isinstance(layer, layers.MultiHeadAttention) and release != "2":
            # In Keras 3, the inputs of this layer lose their masks for later layers too.
            masks |= dict.fromkeys(operands)
    return read | {"": tuple(map(masks.get, graph.outputs))}


def loses_masks(graph: Graph) -> bool:
    """Whether padding reaches a layer or the loss only because of Keras 3.16's rules."""
    if graph.masks_like != "3.16" or not graph.has_masks:
        return False
    own, earlier = _masks_read(graph, "3.16"), _masks_read(graph, "3.15")
    readers = ["", *(node.name for node in graph.steps if node.layer.reads_masks)]
    return any(own[name] != earlier[name] for name in readers)


def activations_of(layer: Layer) -> set[str]:
    own = {value for key, value in layer if key in ("activation", "recurrent_activation")}
    return own.union(*(activations_of(value) for _, value in layer if isinstance(value, Layer)))


def _activation_reason(activation: str) -> str:
    if activation == KERAS_2_HARD_SIGMOID:
        return "uses tf-keras's hard_sigmoid, with slope 0.2; Keras 3's has slope 1/6"
    if activation == "hard_sigmoid":
        return "uses Keras 3's hard_sigmoid, with slope 1/6; tf-keras's has slope 0.2"
    return f"uses the activation {activation}, which only Keras 3 has"
