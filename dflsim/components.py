"""Settings, and the families of interchangeable components that a scenario chooses by `kind`."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from dflsim.config.plugins import Plugin, load_plugin, name_of
from dflsim.errors import suggestion


class Written(str):
    """A key or a piece of text that remembers where it was written, through any merge or override."""

    place: str
    """For messages: a file and line, or the override."""
    folder: Path
    """What it is relative to, if it is a path."""

    @classmethod
    def at(cls, text: str, place: str, folder: Path) -> Self:
        written = cls(text)
        written.place, written.folder = place, folder
        return written


def _folder(value: Any, info: ValidationInfo) -> Path:
    return value.folder if isinstance(value, Written) else (info.context or {}).get("folder", Path())


def _holds_bool(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return any(map(_holds_bool, value)) if isinstance(value, list | tuple) else isinstance(value, bool)


def unknown_key(key: str, message: str) -> ValueError:
    """For a validator to raise. A sweep then knows that an axis over `key` does not apply to this kind."""
    return PydanticCustomError("unknown_key", "{key}: {message}", {"key": key, "message": message})


class Settings(BaseModel):
    """A section of a scenario. A field's docstring is its entry in the reference."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        validate_default=True,
        arbitrary_types_allowed=True,
        defer_build=True,
    )

    def with_defaults(self, **derived: Any) -> Self:
        """A copy with values that follow from other settings, and are worked out again after an override."""
        copy = self.model_copy(update=derived)
        copy.model_fields_set.difference_update(derived.keys() - self.model_fields_set)
        return copy

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict) or cls.model_config["extra"] != "forbid":
            return value
        fields = cls.model_fields
        for key in value:
            if key not in fields:
                hint = suggestion(str(key), [name for name in fields if not fields[name].exclude])
                if str(key).isdigit():
                    hint = "write decimals with a point, not a comma"
                owner = f" for {value['kind']}" if "kind" in fields and "kind" in value else ""
                raise unknown_key(str(key), f"unknown key{owner}; {hint}")
        return value

    @field_validator("*", mode="wrap")
    @classmethod
    def _as_it_was_meant(cls, value: Any, validate: Any) -> Any:
        result = validate(value)
        if isinstance(value, Written) and isinstance(result, Path):
            return (value.folder / result.expanduser()).resolve()
        if isinstance(result, int | float | list | tuple) and _holds_bool(value) and not _holds_bool(result):
            raise ValueError("expected a number, not true or false")
        return result


class Component(Settings):
    """One choice out of a family.

    `class Channel(Component, family="channel")` opens a family, and `class Bernoulli(Channel,
    kind="bernoulli")` joins it. A field of type `Channel` then takes a bare name or a mapping with `kind`.
    The family's own fields are the keys that all its kinds share. A kind may also be `file.py:Name`,
    `package.module:Name` or, in Python, the class itself.
    """

    family: ClassVar[str]
    kinds: ClassVar[dict[str, type[Component]]]
    default_kind: ClassVar[str]
    """The kind of a mapping that names none."""

    kind: str = ""
    _plugin: Plugin | None = PrivateAttr(None)

    def __init_subclass__(cls, family: str = "", kind: str = "", **options: Any) -> None:
        super().__init_subclass__(**options)
        if family:
            cls.family, cls.kinds = family, {}
        if kind:
            cls.kinds[kind] = cls

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        """The mapping that a name, a file name or a Python object stands for."""
        return {"kind": value} if isinstance(value, str) else value

    @classmethod
    def from_plugin(cls, target: Any, settings: dict[str, Any]) -> Self:
        """The component for a `file.py:Name` that is not a subclass of the family, such as a function."""
        raise ValueError(f"{settings['kind']} is not a subclass of dflsim.{cls.__name__}")

    @classmethod
    def as_mapping(cls, value: Any) -> Any:
        """Expands any shorthand, a bare class or function included."""
        kind = value.get("kind") if isinstance(value, dict) else value
        if not (isinstance(kind, type) and issubclass(kind, cls)):
            value = cls.from_shorthand(value)
        return {"kind": value} if callable(value) and not isinstance(value, cls) else value

    @model_validator(mode="wrap")
    @classmethod
    def _choose_kind(cls, value: Any, validate: Any, info: ValidationInfo) -> Any:
        if isinstance(value, cls):
            return validate(value)
        if "kinds" not in vars(cls):
            return validate({"kind": cls._own_kind(), **value} if isinstance(value, dict) else value)
        context = {"folder": _folder(value, info)}
        value = cls.as_mapping(value)
        if not isinstance(value, dict):
            raise ValueError(f"expected a name, such as {cls.default_kind}, or a mapping with `kind`")
        kind = value.get("kind", cls.default_kind)
        if isinstance(kind, str) and kind in cls.kinds:
            return cls.kinds[kind].model_validate({**value, "kind": str(kind)}, context=context)
        if isinstance(kind, str) and ":" in kind:
            kind = load_plugin(kind, kind.folder if isinstance(kind, Written) else context["folder"])
        elif callable(kind):
            kind = Plugin.of(kind)
        if not isinstance(kind, Plugin):
            raise ValueError(f"unknown {cls.family} '{kind}'; {suggestion(str(kind), cls.kinds)}")
        settings = {**value, "kind": kind.kind}
        if isinstance(kind.target, type) and issubclass(kind.target, cls) and kind.target is not cls:
            component = kind.target.model_validate(settings, context=context)
        else:
            component = cls.from_plugin(kind.target, settings)
        component._plugin = kind
        return component

    @classmethod
    def _own_kind(cls) -> str:
        return next((kind for kind, member in cls.kinds.items() if member is cls), name_of(cls))


def plugin_of(component: Component) -> Plugin | None:
    """The user's code behind a component, if it is not built in."""
    if component._plugin or type(component).__module__.startswith("dflsim."):
        return component._plugin
    return Plugin.of(type(component))


def _existing_file(given: Any, info: ValidationInfo) -> Path:
    if not isinstance(given, str | Path):
        raise ValueError(f"expected a path, not {given!r}")
    path = (_folder(given, info) / Path(given).expanduser()).resolve()
    if not path.is_file():
        raise ValueError(f"no such file: {path}")
    return path


InputFile = Annotated[Path, BeforeValidator(_existing_file)]
"""A file that the scenario reads. Its contents are part of a run's identity."""
