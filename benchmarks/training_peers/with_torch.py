from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from torch import nn, optim

from benchmarks.training_peers import Fitter, UnsupportedError, torch_networks

ACTIVATIONS = {
    "linear": nn.Identity,
    "softmax": lambda: nn.Softmax(-1),
    "relu": nn.ReLU,
    "leaky_relu": lambda: nn.LeakyReLU(0.2),
    "elu": nn.ELU,
    "selu": nn.SELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "mish": nn.Mish,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "softplus": nn.Softplus,
    "softsign": nn.Softsign,
    "relu6": nn.ReLU6,
    "celu": nn.CELU,
    "log_sigmoid": nn.LogSigmoid,
    "hard_sigmoid": nn.Hardsigmoid,
    "hard_tanh": nn.Hardtanh,
    "hard_silu": nn.Hardswish,
    "hard_shrink": nn.Hardshrink,
    "soft_shrink": nn.Softshrink,
    "tanh_shrink": nn.Tanhshrink,
    "log_softmax": lambda: nn.LogSoftmax(-1),
}
LOSSES = {
    "sparse_categorical_crossentropy": nn.CrossEntropyLoss,
    "categorical_crossentropy": nn.CrossEntropyLoss,
    "binary_crossentropy": nn.BCEWithLogitsLoss,
    "mse": nn.MSELoss,
    "mae": nn.L1Loss,
    "huber": nn.HuberLoss,
}
OPTIMIZERS = {
    "SGD": lambda weights, **settings: optim.SGD(weights, fused=True, **settings),
    "Adam": lambda weights, lr: optim.Adam(weights, lr, eps=1e-7, fused=True),
    "AdamW": lambda weights, lr: optim.AdamW(weights, lr, weight_decay=0.004, fused=True),
    "Nadam": optim.NAdam,
    "RMSprop": lambda weights, lr: optim.RMSprop(weights, lr, alpha=0.9),
    "Adagrad": lambda weights, lr: optim.Adagrad(weights, lr, initial_accumulator_value=0.1),
    "Adadelta": lambda weights, lr: optim.Adadelta(weights, lr, rho=0.95),
}
LAYERS = {
    "Dense": lambda units, **_: nn.LazyLinear(units),
    "Conv2D": lambda filters, kernel_size, **_: nn.LazyConv2d(filters, kernel_size),
    "MaxPooling2D": lambda: nn.MaxPool2d(2),
    "Flatten": nn.Flatten,
    "Dropout": lambda rate: nn.Dropout(rate),
    "BatchNormalization": nn.LazyBatchNorm1d,
}


def _modules(layers, on_logits):
    for layer in layers:
        activation = layer["config"].get("activation", "linear")
        if layer["class_name"] not in LAYERS or activation not in ACTIVATIONS:
            raise UnsupportedError
        yield LAYERS[layer["class_name"]](**layer["config"])
        if not (on_logits and layer is layers[-1]):
            yield ACTIVATIONS[activation]()


def build(case, x, y):
    x = np.hstack(list(x.values())) if isinstance(x, dict) else x
    x, y = torch.from_numpy(x), torch.from_numpy(y)
    y = y.long() if case["loss"].startswith("sparse") else y.float().reshape(len(y), -1)
    if "torch" in case:
        model = getattr(torch_networks, case["torch"][0])(*case["torch"][1:])
    else:
        model = nn.Sequential(*_modules(case["layers"], "crossentropy" in case["loss"]))
    if x.ndim == 4:
        x = x.permute(0, 3, 1, 2)
    model(x[:2])
    model.to(memory_format=torch.channels_last)
    settings = dict(case["optimizer"]["config"])
    settings["lr"] = settings.pop("learning_rate")
    if "clipnorm" in settings or case["loss"] not in LOSSES:
        raise UnsupportedError
    optimizer = OPTIMIZERS[case["optimizer"]["class_name"]](model.parameters(), **settings)
    criterion, rows = LOSSES[case["loss"]](), int(len(x) * (1 - case["validation_split"]))
    is_mixed = case["dtype_policy"] == "mixed_bfloat16"
    precision = partial(torch.autocast, "cpu", torch.bfloat16) if is_mixed else nullcontext

    @torch.inference_mode()
    def predict(some):
        return (model.eval() if model.training else model)(some)

    def epoch():
        total = 0.0
        model.train()
        for batch in torch.randperm(rows).split(case["batch_size"]):
            optimizer.zero_grad()
            with precision():
                loss = criterion(model(x[batch]), y[batch])
            loss.backward()
            optimizer.step()
            total += loss.item() * len(batch)
        if rows < len(x):
            criterion(predict(x[rows:]), y[rows:])
        return total / rows

    return Fitter(lambda epochs: [epoch() for _ in range(epochs)][-1], lambda: predict(x[:1]))
