"""The fixed list of pretrained networks, and where their weights come from."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from chainrule.engine.graph import Graph
from chainrule.engine.graph.network import Network
from chainrule.errors import ChainruleError
from chainrule.formats.pretrained import networks

BaseName = Literal["mobilenetv3_large", "mobilenetv3_small", "resnet18"]
DEFAULT_BASE: BaseName = "mobilenetv3_large"

_SIDE = 224
# The mean and standard deviation of ImageNet's RGB channels, for pixel values from 0 to 1.
_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_FILE = "model.safetensors"
_TIMM_NAMES = {
    "kernel": "weight",
    "depthwise_kernel": "weight",
    "gamma": "weight",
    "bias": "bias",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
# The transposition from PyTorch's kernel layout, with the output channels first, to Keras's.
_AXES = {"kernel": (2, 3, 1, 0), "depthwise_kernel": (2, 3, 0, 1)}


class Base(NamedTuple):
    build: Callable[[networks.FrozenBuilder, str], list[str]]
    repository: str
    revision: str
    sha256: str


BASES: dict[str, Base] = {
    "mobilenetv3_large": Base(
        networks.mobilenet_v3_large,
        "timm/mobilenetv3_large_100.ra_in1k",
        "96f46a1c52932f27492dff66c72378eb99b443a7",
        "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
    ),
    "mobilenetv3_small": Base(
        networks.mobilenet_v3_small,
        "timm/mobilenetv3_small_100.lamb_in1k",
        "76b303ec28c466e9df37f4745dfb7aef20ab87ae",
        "46d2c063b18125884c48937afa4c49e18128869e52e8db96df48bf0a4d7ff697",
    ),
    "resnet18": Base(
        networks.resnet_18,
        "timm/resnet18.a1_in1k",
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
}


@cache
def base_graph(name: str) -> Graph:
    """From pixels of 0 to 255 to a row of features. Its layers are frozen."""
    net = networks.FrozenBuilder()
    x = net.add("InputLayer", "image", shape=(_SIDE, _SIDE, 3))
    scaling = {"scale": (1 / 255 / _DEVIATION).tolist(), "offset": (-_MEAN / _DEVIATION).tolist()}
    feature_maps = BASES[name].build(net, net.add("Rescaling", "colours", x, **scaling))
    means = [
        net.add("GlobalAveragePooling2D", f"{feature_map}_features", feature_map)
        for feature_map in feature_maps
    ]
    net.add("Concatenate", "features", *means)
    return net.graph(name)


def load_base(name: str, folder: Path | None, downloads: Path | None) -> Network:
    """Load a base from the operator's `folder`, or else from the Hugging Face Hub.

    A file from the hub is cached in `downloads`.
    """
    from safetensors.numpy import load

    base, graph = BASES[name], base_graph(name)
    try:
        content = (
            folder / f"{name}.safetensors" if folder else _downloaded(base, downloads)
        ).read_bytes()
    except OSError:
        raise _unavailable(
            name,
            "the operator's folder lacks them" if folder else "huggingface.co did not give them",
        ) from None
    if hashlib.sha256(content).hexdigest() != base.sha256:
        raise _unavailable(name, "the file is damaged, or is another")
    arrays = {key.replace(".", "_"): array for key, array in load(content).items()}
    specs = [(layer, spec.name) for layer, own in graph.weight_specs.items() for spec in own]
    return Network(
        graph,
        [arrays[f"{layer}_{_TIMM_NAMES[own]}"].transpose(_AXES.get(own)) for layer, own in specs],
    )


def _downloaded(base: Base, downloads: Path | None) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(
            hf_hub_download(
                base.repository, _FILE, revision=base.revision, cache_dir=downloads, token=False
            )
        )
    except Exception as failure:  # The client's errors have no base class in common.
        raise OSError from failure


def _unavailable(name: str, cause: str) -> ChainruleError:
    base = BASES[name]
    return ChainruleError(
        f"The worker has no weights for the base {name}: {cause}. Let it reach huggingface.co, or "
        f"save https://huggingface.co/{base.repository}/resolve/{base.revision}/{_FILE} as "
        f"{name}.safetensors in a folder that CHAINRULE_PRETRAINED_DIR names. To train from "
        'scratch instead, set "base": null.',
        code="base_unavailable",
    )
