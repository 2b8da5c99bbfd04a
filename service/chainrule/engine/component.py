"""The base of layers, losses, optimizers and the other objects that Keras serializes.

Keras writes each of them as a name or as `{"class_name": …, "config": …}`.
"""

from typing import Any, ClassVar, Self

from pydantic_core import core_schema

from chainrule.errors import InvalidInput, Schema, quoted, suggest, within

# Keras adds these beside `class_name`. They only help it find and rebuild Python objects.
_KERAS_METADATA_KEYS = ("module", "registered_name", "shared_object_id", "build_config")


def _normalized_name(name: str) -> str:
    return name.lower().replace("_", "")


class Component(Schema):
    """A direct subclass is a family, such as Loss. Its public subclasses are the members."""

    family: ClassVar[str]
    members: ClassVar[dict[str, type[Any]]]
    # False for the engine's own classes, which cannot be looked up by name.
    has_keras_name: ClassVar[bool] = True
    # Names accepted besides the class name and its snake-case form.
    short_names: ClassVar[tuple[str, ...]] = ()
    # Maps the older name of a field to its current name.
    renamed: ClassVar[dict[str, str]] = {}
    # Keras settings that we lack, each with the values at which it has no effect.
    unsupported: ClassVar[dict[str, tuple[Any, ...]]] = {}
    # Keras settings that never change a result.
    ignored: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if Component in cls.__bases__:
            cls.members = {}
        elif not cls.__name__.startswith("_") and cls.has_keras_name:
            cls.members[cls.__name__] = cls

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Rename old settings, drop ignored ones and refuse unsupported ones, before validation."""
        for old, new in cls.renamed.items():
            if old in given and given.setdefault(new, given[old]) != given.pop(old):
                raise InvalidInput(f"{old} and {new} are one setting. Give one.", field=old)
        for key in cls.ignored:
            given.pop(key, None)
        found = {key: given.pop(key, harmless[0]) for key, harmless in cls.unsupported.items()}
        if lacking := [key for key, value in found.items() if value not in cls.unsupported[key]]:
            causes = (
                f"{key}={quoted(found[key])} is not supported. Only {cls.unsupported[key][0]!r} is."
                for key in lacking
            )
            raise InvalidInput(" ".join(causes), code="unsupported_setting", field=lacking[0])
        return given

    @classmethod
    def member(cls, name: object) -> type[Self]:
        """Look up the class with this name in `members`. A name never causes an import."""
        wanted = _normalized_name(name) if isinstance(name, str) else ""
        for class_name, member in cls.members.items():
            if wanted in map(_normalized_name, (class_name, *member.short_names)):
                return member
        known = [*cls.members, *(n for member in cls.members.values() for n in member.short_names)]
        # The name may be a real Keras class that we lack, so only a close match is suggested.
        raise InvalidInput(
            f"The {cls.family} {quoted(name)} is not supported. {suggest(name, known, 0.72)}",
            code=f"unknown_{cls.family}",
        )

    @classmethod
    def named(cls, name: str) -> Self:
        return cls.member(name).parse({})

    @classmethod
    def from_keras(cls, given: Any) -> Self:
        if isinstance(given, cls):
            return given
        if isinstance(given, str):
            return cls.named(given)
        if not isinstance(given, dict) or "class_name" not in given:
            raise InvalidInput(
                f'Give the {cls.family} as a name or as {{"class_name": …, "config": {{…}}}}, '
                f"not as {quoted(given)}."
            )
        for key in given.keys() - {"class_name", "config", *_KERAS_METADATA_KEYS}:
            raise InvalidInput(
                f"Unknown field {quoted(key)}. The {cls.family}'s settings go inside `config`.",
                code="unknown_field",
                field=key,
            )
        if given["class_name"] == "function":
            return cls.named(given.get("config", ""))
        member = cls.member(given["class_name"])
        with within("config"):
            return member.parse(given.get("config", {}))

    def config(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)

    def to_keras(self) -> dict[str, Any]:
        return {"class_name": type(self).__name__, "config": self.config()}

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        """Let a family be a Pydantic field's type, read and written in Keras's form."""
        if Component not in cls.__bases__:
            return handler(source)

        def read(given: Any, info: core_schema.ValidationInfo) -> Component:
            with within(info.field_name or "", info.field_name or ""):
                return cls.from_keras(given)

        name_or_object = core_schema.union_schema(
            [core_schema.str_schema(), core_schema.dict_schema()]
        )
        return core_schema.with_info_plain_validator_function(
            read,
            json_schema_input_schema=name_or_object,
            serialization=core_schema.plain_serializer_function_ser_schema(Component.to_keras),
        )
