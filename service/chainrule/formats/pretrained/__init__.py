"""Networks that were trained on ImageNet: their graphs, and their weights from timm's files."""

from chainrule.formats.pretrained.bases import BASES, DEFAULT_BASE, BaseName, base_graph, load_base

__all__ = ["BASES", "DEFAULT_BASE", "BaseName", "base_graph", "load_base"]
