"""YAML 1.2 to plain data and back. Keys and text remember their line."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.representer import RoundTripRepresenter, SafeRepresenter

from dflsim.components import Written
from dflsim.errors import InputError

MAX_BYTES = 500_000
MAX_VALUES = 500_000
"""Counted with aliases expanded."""


class _SpeltInt(int):
    """A number that Python would spell otherwise, such as 007. As a node's name, it keeps its spelling."""

    spelling: str


class _SpeltFloat(float):
    """The same for a number such as 1.10."""

    spelling: str


def read_yaml(path: Path) -> Any:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a scenario may have at most {MAX_BYTES:,} bytes; is this a data file?")
    return parse_yaml(path.read_bytes(), lambda line: f"{path}, line {line}", path.resolve().parent)


def parse_yaml(text: str | bytes, place: Callable[[int], str], folder: Path) -> Any:
    """`place` words a line number for messages, and paths in the text are relative to `folder`."""

    class Constructor(SafeConstructor):
        def construct_text(self, node: ScalarNode) -> Written:
            return Written.at(node.value, place(node.start_mark.line + 1), folder)

        def construct_number(self, node: ScalarNode) -> float:
            whole = str(node.tag).endswith("int")
            number = self.construct_yaml_int(node) if whole else self.construct_yaml_float(node)
            if str(number) != node.value:
                number = _SpeltInt(number) if whole else _SpeltFloat(number)
                number.spelling = node.value
            return number

    for tag in ("int", "float"):
        Constructor.add_constructor(f"tag:yaml.org,2002:{tag}", Constructor.construct_number)
    for tag in ("str", "timestamp", "value"):
        Constructor.add_constructor(f"tag:yaml.org,2002:{tag}", Constructor.construct_text)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = Constructor
    try:
        root = yaml.compose(text)
        if root is None:
            return None
        _check(root, place)
        return yaml.constructor.construct_document(root)
    except RecursionError:
        raise InputError(f"{place(1)}: values are nested too deeply") from None
    except InputError:
        raise
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(f"{place(mark.line + 1 if mark else 1)}: {_syntax_problem(error)}") from None


def _syntax_problem(error: Exception) -> str:
    problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
    if "'\\t'" in problem:
        return "YAML does not allow a tab here; use spaces"
    if hasattr(error, "position"):
        return f"not UTF-8 text ({problem})"
    if mark := getattr(error, "problem_mark", None):
        lines = (mark.buffer or "").splitlines()[max(0, mark.line - 1) : mark.line + 1]
        if "\N{NO-BREAK SPACE}" in "".join(lines):
            return "this line or the one above has a non-breaking space; use a plain one"
    context, start = getattr(error, "context", None), getattr(error, "context_mark", None)
    return f"not valid YAML: {problem}" + (f" ({context}, from line {start.line + 1})" if start else "")


def _check(root: Node, place: Callable[[int], str]) -> None:
    """Refuses repeated keys, and aliases that blow up or refer to themselves, before anything is built."""
    sizes: dict[int, int] = {}

    def size(node: Node) -> int:
        if isinstance(node, ScalarNode):
            return 1
        if id(node) not in sizes:
            children = node.value
            if isinstance(node, MappingNode):
                _check_keys([key for key, _ in children], place)
                children = [value for _, value in children]
            sizes[id(node)] = 1 + sum(map(size, children))
        if sizes[id(node)] > MAX_VALUES:
            raise InputError(
                f"{place(node.start_mark.line + 1)}: aliases expand to over {MAX_VALUES:,} values"
            )
        return sizes[id(node)]

    size(root)


def _check_keys(keys: list[Node], place: Callable[[int], str]) -> None:
    lines: dict[str, int] = {}
    for key in keys:
        line = key.start_mark.line + 1
        if not isinstance(key, ScalarNode):
            raise InputError(f"{place(line)}: a key must be a name, not a list or a mapping")
        if key.value in lines:
            raise InputError(
                f"{place(line)}: '{key.value}' is repeated; it is also on line {lines[key.value]}"
            )
        lines[key.value] = line


class _Representer(RoundTripRepresenter):
    """Keeps the keys' order, and writes a list on one line."""


_Representer.add_representer(
    list, lambda self, items: self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)
)
_Representer.add_representer(type(None), SafeRepresenter.represent_none)
_Representer.add_representer(_SpeltInt, SafeRepresenter.represent_int)
_Representer.add_representer(_SpeltFloat, SafeRepresenter.represent_float)


def to_yaml(data: Any) -> str:
    yaml = YAML()
    yaml.Representer, yaml.width = _Representer, 110
    text = io.StringIO()
    yaml.dump(data, text)
    return text.getvalue()
