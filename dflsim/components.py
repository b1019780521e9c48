"""Settings, and the families of interchangeable components that a scenario chooses by `kind`."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, model_validator

from dflsim.errors import suggestion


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


class Component(Settings):
    """One choice out of a family.

    `class Channel(Component, family="channel")` opens a family, and `class Bernoulli(Channel,
    kind="bernoulli")` joins it. A field of type `Channel` then takes a bare name or a mapping with `kind`.
    The family's own fields are the keys that all its kinds share.
    """

    family: ClassVar[str]
    kinds: ClassVar[dict[str, type["Component"]]]
    default_kind: ClassVar[str]
    """The kind of a mapping that names none."""

    kind: str = ""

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

    @model_validator(mode="wrap")
    @classmethod
    def _choose_kind(cls, value: Any, validate: Any, info: ValidationInfo) -> Any:
        if "kinds" not in vars(cls) or isinstance(value, cls):
            return validate(value)
        value = cls.from_shorthand(value)
        if not isinstance(value, dict):
            raise ValueError("expected a name, or a mapping with `kind`")
        kind = value.get("kind", cls.default_kind)
        if kind not in cls.kinds:
            raise ValueError(f"unknown {cls.family} '{kind}'; {suggestion(kind, cls.kinds)}")
        return cls.kinds[kind].model_validate({**value, "kind": kind}, context=info.context)


def _existing_file(path: Path, info: ValidationInfo) -> Path:
    path = ((info.context or {}).get("folder", Path()) / path.expanduser()).resolve()
    if not path.is_file():
        raise ValueError(f"no such file: {path}")
    return path


InputFile = Annotated[Path, AfterValidator(_existing_file)]
"""A file that the scenario reads. Its contents are part of a run's identity."""
