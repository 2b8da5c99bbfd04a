"""Turns the docstring under a field into its description in a JSON Schema.

Pydantic's `use_attribute_docstrings` would parse source code at every start-up, and it loses the
fields that a TypedDict inherits. This reads the source only when the OpenAPI document is built.
"""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue


class WithFieldDocs(GenerateJsonSchema):
    def model_schema(self, schema: Any) -> JsonSchemaValue:
        model = schema["cls"]
        aliases = {name: field.alias for name, field in model.model_fields.items()}
        docs = {aliases.get(name) or name: text for name, text in _field_docs(model).items()}
        return _described(super().model_schema(schema), docs)

    def typed_dict_schema(self, schema: Any) -> JsonSchemaValue:
        return _described(super().typed_dict_schema(schema), _field_docs(schema["cls"]))


def _described(schema: JsonSchemaValue, docs: dict[str, str]) -> JsonSchemaValue:
    for name, field in schema.get("properties", {}).items():
        if name in docs:
            field["description"] = docs[name]
    return schema


def _field_docs(cls: Any) -> dict[str, str]:
    """The docstrings of a class's fields, including the inherited ones."""
    if not cls.__module__.startswith("chainrule."):
        return {}
    docs: dict[str, str] = {}
    # A TypedDict's `__bases__` is only `dict`, so its parents are looked up in `__orig_bases__`.
    for base in reversed(vars(cls).get("__orig_bases__", cls.__bases__)):
        docs |= _field_docs(base)
    return docs | _docs_by_class(cls.__module__).get(cls.__name__, {})


@cache
def _docs_by_class(module: str) -> dict[str, dict[str, str]]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: _docs_in(node) for node in tree.body if isinstance(node, ast.ClassDef)}


def _docs_in(definition: ast.ClassDef) -> dict[str, str]:
    docs = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                docs[name] = " ".join(text.split())
    return docs
