"""Hashes of files and of Python objects, for telling whether a stored run is still the one asked for."""

import dis
import functools
import hashlib
import re
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_LIBRARIES = [
    Path(str(folder)).resolve()
    for folder in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        Path(__file__).parents[1],
    )
]
_READS_A_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME")
_BOOKKEEPING = re.compile(r"(?!__private_attributes__)__\w+__|_abc_impl|model_post_init")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def is_library(path: Path | str | None) -> bool:
    """Whether a module's file is part of Python, an installed package or dflsim, and not the user's own."""
    return path is None or any(map(Path(path).resolve().is_relative_to, _LIBRARIES))


def is_users_own(module_name: str | None) -> bool:
    module = sys.modules.get(module_name or "")
    return module_name == "__main__" or module is None or not is_library(vars(module).get("__file__"))


def fingerprint(value: Any) -> str:
    """A hash of a class, function or value, with the user's own code and the data that it refers to.

    It reads bytecode, because a class from a notebook or a prompt has no source file.
    """
    digest = hashlib.sha256()
    for piece in _pieces(value, {}):
        digest.update(piece.encode() + b"\0")
    return digest.hexdigest()


def _pieces(value: Any, seen: dict[int, Any]) -> Iterator[str]:
    if value is None or isinstance(value, str | bytes | int | float | Path):
        yield repr(value)
    elif id(value) not in seen:
        if not isinstance(value, tuple | frozenset):
            seen[id(value)] = value  # Holding it keeps its id from being used again.
        yield type(value).__name__
        for part in _parts(value):
            yield from _pieces(part, seen)
        yield "end"


def _parts(value: Any) -> list[Any]:
    match value:
        case list() | tuple():
            return [*value]
        case set() | frozenset():
            return sorted(map(fingerprint, value))
        case Mapping():
            return [*value.items()]
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case ModuleType():
            file = vars(value).get("__file__")
            return [value.__name__ if is_library(file) else file_digest(Path(str(file)))]
        case type() | FunctionType() if not is_users_own(value.__module__):
            return [value.__module__, value.__qualname__]
        case type():
            members = vars(value).items()
            own = [each for each in members if not _BOOKKEEPING.fullmatch(each[0]) or _is_method(each[1])]
            return [value.__bases__, own]
        case FunctionType():
            used = {name: value.__globals__.get(name) for name in _names(value.__code__)}
            enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, enclosed, used]
        case MethodType():
            return [value.__func__, value.__self__]
        case property():
            return [value.fget]
        case functools.partial() | functools.cached_property():
            return [value.func, getattr(value, "args", ()), getattr(value, "keywords", {})]
        case object(__wrapped__=wrapped):
            return [wrapped]
        case object(materialize=_):
            return []  # A lazy tensor has no values yet.
        case object(detach=detach, dtype=dtype, requires_grad=trained):
            return [str(dtype), trained, detach().cpu().double().numpy()]
        case object(__array__=_) if (array := np.asarray(value)).dtype != object:
            return [
                str(array.dtype),
                array.shape,
                hashlib.sha256(array.ravel().view(np.uint8).data).hexdigest(),
            ]
        case object(__array__=_):
            return np.asarray(value).tolist()
        case object(__dict__=state) if is_users_own(type(value).__module__) or callable(value):
            return [type(value), state]
    return [re.sub(r" at 0x\w+", "", repr(value))]


def _is_method(member: Any) -> bool:
    return isinstance(member, FunctionType) and is_users_own(member.__module__)


def _names(code: CodeType) -> Iterator[str]:
    """The globals that code reads. `co_names` would also give attributes that share a global's name."""
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in _READS_A_GLOBAL)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
