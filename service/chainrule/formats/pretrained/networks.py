"""The pretrained networks' layers, named after timm's weights with underscores for dots.

Each network's function returns feature maps. `base_graph` averages each over the image, and
concatenates the results.
"""

from itertools import count
from typing import Any

from chainrule.engine.graph.builder import Builder

# The blocks of each stage: kernel size, expanded channels, output channels, stride, and
# squeeze-and-excitation channels (0 for none).
_Stages = list[list[tuple[int, int, int, int, int]]]
_LARGE: _Stages = [
    [(3, 16, 16, 1, 0)],
    [(3, 64, 24, 2, 0), (3, 72, 24, 1, 0)],
    [(5, 72, 40, 2, 24), (5, 120, 40, 1, 32), (5, 120, 40, 1, 32)],
    [(3, 240, 80, 2, 0), (3, 200, 80, 1, 0), (3, 184, 80, 1, 0), (3, 184, 80, 1, 0)],
    [(3, 480, 112, 1, 120), (3, 672, 112, 1, 168)],
    [(5, 672, 160, 2, 168), (5, 960, 160, 1, 240), (5, 960, 160, 1, 240)],
]
_SMALL: _Stages = [
    [(3, 16, 16, 2, 8)],
    [(3, 72, 24, 2, 0), (3, 88, 24, 1, 0)],
    [(5, 96, 40, 2, 24), (5, 240, 40, 1, 64), (5, 240, 40, 1, 64)],
    [(5, 120, 48, 1, 32), (5, 144, 48, 1, 40)],
    [(5, 288, 96, 2, 72), (5, 576, 96, 1, 144), (5, 576, 96, 1, 144)],
]


class FrozenBuilder(Builder):
    def frozen(self, kind: str, name: str, x: str, **config: Any) -> str:
        return self.add(kind, name, x, trainable=False, **config)

    def convolution(
        self,
        x: str,
        name: str,
        norm: str,
        filters: int,
        size: int,
        stride: int = 1,
        activation: str = "",
    ) -> str:
        """A convolution, batch normalization and any activation. `filters=0` makes it depthwise."""
        config: dict[str, Any] = {"kernel_size": size, "strides": stride, "use_bias": False}
        if stride == 1:
            config["padding"] = "same"
        elif size > 1:
            # With a stride, Keras's "same" pads one side more than PyTorch does.
            x = self.add("ZeroPadding2D", f"{name}_pad", x, padding=size // 2)
        if filters:
            x = self.frozen("Conv2D", name, x, filters=filters, **config)
        else:
            x = self.frozen("DepthwiseConv2D", name, x, **config)
        x = self.frozen("BatchNormalization", norm, x, epsilon=1e-5)
        # Keep ImageNet's batch statistics even in fine-tuning: a few photos would spoil them.
        self.call_last(always_predicts=True)
        return self.add("Activation", f"{norm}_act", x, activation=activation) if activation else x

    def squeeze_and_excite(self, x: str, name: str, channels: int, squeezed: int) -> str:
        gate = self.add("GlobalAveragePooling2D", f"{name}_mean", x, keepdims=True)
        for part, filters, activation in (
            ("reduce", squeezed, "relu"),
            ("expand", channels, "hard_sigmoid"),
        ):
            gate = self.frozen(
                "Conv2D",
                f"{name}_conv_{part}",
                gate,
                filters=filters,
                kernel_size=1,
                activation=activation,
            )
        return self.add("Multiply", name, x, gate)


def _mobilenet_v3(net: FrozenBuilder, x: str, stages: _Stages, relu_stages: int) -> list[str]:
    """MobileNetV3 (Howard et al., 2019)."""
    x, channels, feature_maps = (
        net.convolution(x, "conv_stem", "bn1", 16, 3, 2, "hard_silu"),
        16,
        [],
    )
    for stage, blocks in enumerate(stages):
        activation = "relu" if stage < relu_stages else "hard_silu"
        for number, (size, expanded, filters, stride, squeezed) in enumerate(blocks):
            name, y = f"blocks_{stage}_{number}", x
            norms = (f"{name}_bn{each}" for each in count(1))
            if stage:
                y = net.convolution(y, f"{name}_conv_pw", next(norms), expanded, 1, 1, activation)
            y = net.convolution(y, f"{name}_conv_dw", next(norms), 0, size, stride, activation)
            y = net.squeeze_and_excite(y, f"{name}_se", expanded, squeezed) if squeezed else y
            feature_maps.append(y)
            y = net.convolution(y, f"{name}_conv_pw{'l' * bool(stage)}", next(norms), filters, 1)
            x = net.add("Add", f"{name}_add", x, y) if stride == 1 and filters == channels else y
            channels = filters
    name = f"blocks_{len(stages)}_0"
    return [
        *feature_maps,
        net.convolution(x, f"{name}_conv", f"{name}_bn1", 6 * channels, 1, 1, "hard_silu"),
    ]


def mobilenet_v3_large(net: FrozenBuilder, x: str) -> list[str]:
    return _mobilenet_v3(net, x, _LARGE, 3)


def mobilenet_v3_small(net: FrozenBuilder, x: str) -> list[str]:
    return _mobilenet_v3(net, x, _SMALL, 2)


def resnet_18(net: FrozenBuilder, x: str) -> list[str]:
    """ResNet-18 (He et al., 2015)."""
    x = net.convolution(x, "conv1", "bn1", 64, 7, 2, "relu")
    x = net.add("ZeroPadding2D", "pool_pad", x, padding=1)
    x, feature_maps = net.add("MaxPooling2D", "pool", x, pool_size=3, strides=2), []
    for stage, filters in enumerate((64, 128, 256, 512), 1):
        for number in range(2):
            name, stride = f"layer{stage}_{number}", 2 if stage > 1 and not number else 1
            y = net.convolution(x, f"{name}_conv1", f"{name}_bn1", filters, 3, stride, "relu")
            y = net.convolution(y, f"{name}_conv2", f"{name}_bn2", filters, 3)
            if stride > 1:
                x = net.convolution(
                    x, f"{name}_downsample_0", f"{name}_downsample_1", filters, 1, 2
                )
            x = net.add(
                "Activation", f"{name}_act", net.add("Add", f"{name}_add", x, y), activation="relu"
            )
            feature_maps.append(x)
    return feature_maps
