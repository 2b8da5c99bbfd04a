"""The networks of `graph_cases.py`, from PyTorch's own layers. Classifiers give logits."""

from itertools import pairwise

from torch import nn


class Recurrent(nn.Module):
    def __init__(self, kind, features, units):
        super().__init__()
        self.cells = getattr(nn, kind)(features, units, batch_first=True)
        self.head = nn.Linear(units, 2)

    def forward(self, x):
        return self.head(self.cells(x)[0][:, -1])


class Transformer(nn.Module):
    def __init__(self, words, width, heads, blocks):
        super().__init__()
        layers = (
            nn.TransformerEncoderLayer(width, heads, 2 * width, dropout=0, batch_first=True)
            for _ in range(blocks)
        )
        self.body = nn.Sequential(nn.Embedding(words, width), *layers)
        self.head = nn.Linear(width, 2)

    def forward(self, x):
        return self.head(self.body(x).mean(dim=1))


class Recommender(nn.Module):
    def __init__(self, users, items, width):
        super().__init__()
        self.users, self.items = nn.Embedding(users, width), nn.Embedding(items, width)
        for table in (self.users, self.items):
            nn.init.uniform_(table.weight, -0.05, 0.05)

    def forward(self, x):
        return (self.users(x[:, 0]) * self.items(x[:, 1])).sum(dim=1, keepdim=True)


class Separable(nn.Sequential):
    def __init__(self, widths):
        layers = [nn.Conv2d(1, widths[0], 3, padding=1), nn.ReLU()]
        for given, made in pairwise(widths):
            layers.append(nn.Conv2d(given, given, 3, padding=1, groups=given, bias=False))
            layers.append(nn.Conv2d(given, made, 1, bias=False))
            layers += [nn.BatchNorm2d(made), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
        super().__init__(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 10))


def _unit(given, made, size=1, stride=1, groups=1):
    convolution = nn.Conv2d(given, made, size, stride, size // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(made), nn.ReLU6(inplace=True)]


class _Bottleneck(nn.Sequential):
    def __init__(self, given, made, stride, growth):
        wide = given * growth
        widening = _unit(given, wide) if growth > 1 else []
        super().__init__(*widening, *_unit(wide, wide, 3, stride, wide), *_unit(wide, made)[:2])
        self.has_shortcut = stride == 1 and given == made

    def forward(self, x):
        return x + super().forward(x) if self.has_shortcut else super().forward(x)


class MobileNetV2(nn.Sequential):
    def __init__(self):
        layers, given = [*_unit(3, 32, 3, 2), _Bottleneck(32, 16, 1, 1)], 16
        stages = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
        for made, count, stride in stages:
            for number in range(count):
                layers.append(_Bottleneck(given, made, 1 if number else stride, 6))
                given = made
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)
        super().__init__(*layers, *_unit(given, 1280), *head)
