"""The same work in PyTorch: MobileNetV3's frozen features, and a logistic regression on them.

Runs in .venv-peers. Batch normalization is folded into the convolutions, and the tensors are laid
out with channels last, which is the quickest form on a CPU.
"""

import json
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812
from PIL import Image
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

BLOCKS, STRIDED, BATCH = (1, 2, 3, 4, 2, 3), (1, 2, 3, 5), 8
MEAN, DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def mobilenet(weights):
    folded = {}

    def convolution(x, name, norm, stride=1):
        if name not in folded:
            factor = weights[f"{norm}.weight"] * (weights[f"{norm}.running_var"] + 1e-5).rsqrt()
            kernel = weights[f"{name}.weight"] * factor[:, None, None, None]
            bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * factor
            folded[name] = kernel.contiguous(memory_format=torch.channels_last), bias
        kernel, bias = folded[name]
        groups = x.shape[1] // kernel.shape[1]
        return F.conv2d(x, kernel, bias, stride, kernel.shape[-1] // 2, groups=groups)

    def block(x, stage, number):
        name, act = f"blocks.{stage}.{number}", F.relu if stage < 3 else F.hardswish
        norms, y = iter(f"{name}.bn{each}" for each in (1, 2, 3)), x
        if stage:
            y = act(convolution(y, f"{name}.conv_pw", next(norms)), inplace=True)
        stride = 2 if stage in STRIDED and not number else 1
        y = act(convolution(y, f"{name}.conv_dw", next(norms), stride), inplace=True)
        if f"{name}.se.conv_reduce.weight" in weights:
            gate = y.mean((2, 3), keepdim=True)
            for part, function in (("reduce", F.relu), ("expand", F.hardsigmoid)):
                gate = function(
                    F.conv2d(
                        gate,
                        *(weights[f"{name}.se.conv_{part}.{key}"] for key in ("weight", "bias")),
                    )
                )
            y = y * gate
        out = convolution(y, f"{name}.conv_pw{'l' * bool(stage)}", next(norms))
        return out + x if out.shape == x.shape else out, y.mean((2, 3))

    def features(x):
        x, means = F.hardswish(convolution(x, "conv_stem", "bn1", 2)), []
        for stage, count in enumerate(BLOCKS):
            for number in range(count):
                x, mean = block(x, stage, number)
                means.append(mean)
        x = F.hardswish(convolution(x, "blocks.6.0.conv", "blocks.6.0.bn1"))
        return torch.cat([*means, x.mean((2, 3))], 1)

    return features


def pixels(content):
    return np.asarray(Image.open(BytesIO(content)).convert("RGB").resize((224, 224)))


@torch.inference_mode()
def features_of(path, network):
    with zipfile.ZipFile(path) as archive, ThreadPoolExecutor(2) as pool:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        photos = torch.from_numpy(np.stack(list(pool.map(pixels, map(archive.read, names)))))
    batches = (
        ((each / 255 - MEAN) / DEVIATION).permute(0, 3, 1, 2) for each in photos.split(BATCH)
    )
    return torch.cat(list(map(network, batches))).numpy(), [name.split("/")[0] for name in names]


def main(weights, train, test):
    started = time.perf_counter()
    network = mobilenet(load_file(weights))
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.02, max_iter=300))
    model.fit(*features_of(train, network))
    seconds = time.perf_counter() - started
    print(json.dumps({"accuracy": model.score(*features_of(test, network)), "seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
