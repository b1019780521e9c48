"""The scenario file's JSON Schema and its reference page, both made from the settings classes."""

import inspect
import json
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from dflsim.components import Component, Settings
from dflsim.scenario.overrides import section_at
from dflsim.scenario.plain import resolved
from dflsim.scenario.sweep_settings import ScenarioFile

_INTRODUCTION = """\
# Scenario reference

Every key that a scenario can hold. [Scenarios](scenarios.md) explains the file format. A *distribution* is a
mapping such as `{uniform: [0.5, 2]}`. `dflsim schema --markdown > docs/reference.md` writes this page.
"""


def families() -> list[type[Component]]:
    return [section for _, section in _sections(ScenarioFile, "") if issubclass(section, Component)]


def offered_kinds(family: type[Component]) -> dict[str, type[Component]]:
    """The built-in kinds that a file can name, which leaves out those that wrap a Python object."""
    return {
        kind: member
        for kind, member in sorted(family.kinds.items())
        if member.__module__.startswith("dflsim.")
        and not any(field.exclude for field in member.model_fields.values())
    }


def _fields(section: type[Settings]) -> dict[str, FieldInfo]:
    return {key: field for key, field in section.model_fields.items() if key != "kind" and not field.exclude}


def _sections(section: type[Settings], path: str) -> Iterator[tuple[str, type[Settings]]]:
    """With those that only some of a family's kinds have, such as a topology's mobility."""
    kinds = offered_kinds(section).values() if issubclass(section, Component) else ()
    owners = {key: owner for owner in (section, *kinds) for key in _fields(owner)}
    for key, owner in owners.items():
        if inner := section_at(owner, key):
            yield path + key, inner
            yield from _sections(inner, f"{path}{key}.")


def _summary(section: type[Settings]) -> str:
    return " ".join(inspect.cleandoc(section.__doc__ or "").partition("\n\n")[0].split())


def json_schema() -> dict[str, Any]:
    definitions = {
        section.__name__: _family_schema(section) if issubclass(section, Component) else _schema(section)
        for _, section in _sections(ScenarioFile, "")
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **_schema(ScenarioFile),
        "patternProperties": {r"\.": {"description": "With `extends`, a dotted key replaces that setting."}},
        "$defs": definitions,
    }


def _schema(section: type[Settings], **more: Any) -> dict[str, Any]:
    """No key is required, since `extends` may supply it."""
    return {
        "type": "object",
        "description": _summary(section),
        "properties": more | {key: _field_schema(section, key) for key in _fields(section)},
        "additionalProperties": section.model_config["extra"] == "allow",
    }


def _family_schema(family: type[Component]) -> dict[str, Any]:
    kinds = offered_kinds(family)
    file_or_plugin = {"type": "string", "pattern": "[./:]"}
    mappings = [_schema(member, kind={"const": kind}) for kind, member in kinds.items()]
    plugin = {
        "type": "object",
        "properties": {"kind": {"type": "string", "pattern": ":"}},
        "required": ["kind"],
    }
    return {
        "description": _summary(family),
        "anyOf": [{"enum": list(kinds)}, file_or_plugin, *mappings, plugin],
    }


def _field_schema(section: type[Settings], key: str) -> dict[str, Any]:
    field = section.model_fields[key]
    if inner := section_at(section, key):
        schema: dict[str, Any] = {"$ref": f"#/$defs/{inner.__name__}"}
        schema = schema if field.annotation is inner else {"anyOf": [schema, {"type": "null"}]}
    else:
        annotation: Any = Annotated[field.annotation, None, *field.metadata]
        schema = TypeAdapter(annotation).json_schema()
    if field.description:
        schema["description"] = " ".join(field.description.split())
    if not field.is_required():
        schema["default"] = resolved(field.get_default(call_default_factory=True))
    return schema


def reference_page() -> str:
    parts = [_INTRODUCTION, _table(ScenarioFile, list(_fields(ScenarioFile)), "")]
    for path, section in _sections(ScenarioFile, ""):
        shared = _fields(section)
        parts += [f"## {path}\n", f"{_summary(section)}\n"]
        if issubclass(section, Component) and shared:
            parts.append("Keys that every kind has:\n")
        parts.append(_table(section, list(shared), f"{path}."))
        for kind, member in (offered_kinds(section) if issubclass(section, Component) else {}).items():
            own = [key for key, field in _fields(member).items() if repr(field) != repr(shared.get(key))]
            parts += [f"### {path}: {kind}\n", f"{_summary(member)}\n", _table(member, own, f"{path}.")]
    return "\n".join(filter(str.strip, parts))


def _table(section: type[Settings], keys: list[str], path: str) -> str:
    rows = [["Key", "Value", "Default", "Meaning"], ["---"] * 4]
    for key in keys:
        schema, inner = _field_schema(section, key), section_at(section, key)
        default = schema.get("default")
        text = default if isinstance(default, str) else json.dumps(default)
        rows.append(
            [
                f"`{key}`",
                f"[see {key}](#{(path + key).replace('.', '')})" if inner else _wording(schema),
                "required" if "default" not in schema else "" if default in (None, {}) else f"`{text}`",
                schema.get("description", _summary(inner) if inner else "").replace("|", r"\|"),
            ]
        )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) if keys else ""


def _wording(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(_wording(each) for each in schema["anyOf"] if each.get("type") != "null")
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{each}`" for each in schema.get("enum") or [schema["const"]])
    if "propertyNames" in schema:
        return "distribution"
    names = {"array": "list", "object": "mapping", "string": "text", "boolean": "true or false"}
    signs = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
    bounds = ", ".join(f"{sign} {schema[key]:g}" for key, sign in signs.items() if key in schema)
    kind = schema.get("format") or schema.get("type", "any")
    return f"{names.get(kind, kind)} {bounds}".strip()
