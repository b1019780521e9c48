"""Hashes of files and of Python objects, for telling whether a stored run is still the one asked for."""

import dis
import functools
import hashlib
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePath
from types import (
    CellType,
    CodeType,
    FunctionType,
    LazyImportType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from dflsim.config.ownership import is_library, is_users_own

SETTLED_SECONDS = 2
"""A file system's clock may be this coarse, so a younger file can change again and keep its times."""

_BOOKKEEPING = re.compile(r"(?!__private_attributes__|__call__)__\w+__|_abc_impl|model_post_init")
_PLAIN = (str, bytes, int, float, complex, PurePath, type(None))
_END = sentinel("_END")


def file_digest(path: Path) -> str:
    """A file that has not been touched is read only once."""
    status = path.stat()
    if time.time() - status.st_ctime < SETTLED_SECONDS:
        return _read_digest(path)
    return _settled_digest(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _read_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def _settled_digest(path: Path, *stamp: int) -> str:
    return _read_digest(path)


class Pinned:
    """A function that keeps the fingerprint it was given, whatever it does to its own state."""

    def __init__(self, function: Callable[..., Any], digest: str) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.digest = function, digest

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def fingerprint(value: Any) -> str:
    """A hash of a class, function or value, with the user's own code and the data that it refers to.

    It reads bytecode, because a class from a notebook or a prompt has no source file.
    """
    if isinstance(value, Pinned):
        return value.digest
    digest = hashlib.sha256()
    for each in _walk(value):
        digest.update(_text(each).encode() + b"\0")
    return digest.hexdigest()


def imported(value: Any) -> Any:
    """What a `lazy import` stands for, or None if that is not installed. Other values are left alone."""
    with suppress(ImportError):
        return value.resolve() if isinstance(value, LazyImportType) else value
    return None


def own_functions(value: Any) -> list[FunctionType]:
    """The user's own functions and methods that `value` holds or may call."""
    found = _walk(value.function if isinstance(value, Pinned) else value)
    return [each for each in found if isinstance(each, FunctionType) and _has_own_code(each)]


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of the code, and then of the functions and classes that it defines."""
    yield from (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)


@dataclass(frozen=True)
class _Again:
    """An object that has been met before, by its place among those that were."""

    place: int


@dataclass(frozen=True)
class _Elements:
    """The numbers in an array or a tensor, which are read only if they are to be hashed."""

    of: Any


def _text(met: Any) -> str:
    if met is _END:
        return "end"
    if isinstance(met, _Elements):
        return repr(hashlib.sha256(_bytes(met.of).data).hexdigest())
    return repr(met) if isinstance(met, (*_PLAIN, _Again)) else type(met).__name__


def _bytes(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return array.ravel().view(np.uint8)
    tensor = array.detach().cpu()
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense().resolve_conj().resolve_neg()
    # A fresh tensor has the plain strides that a view as bytes needs.
    flat = tensor.new_empty(tensor.numel()).copy_(tensor.reshape(-1))
    return flat.view(sys.modules["torch"].uint8).numpy()


def _walk(root: Any, set_depth: int = 0) -> Iterator[Any]:
    """Each object, followed by its parts and `_END`. It keeps its own stack, as objects nest to any depth."""
    seen: dict[int, tuple[int, Any]] = {}
    stack = [root]
    while stack:
        value = stack.pop()
        if value is _END or isinstance(value, (*_PLAIN, _Elements)):
            yield value
        elif id(value) in seen:
            yield _Again(seen[id(value)][0])
        else:
            if _sharing_matters(value):
                seen[id(value)] = len(seen), value  # Holding it keeps its id from being used again.
            yield value
            parts = _in_order(value, set_depth) if isinstance(value, set | frozenset) else _parts(value)
            stack += [_END, *reversed(parts)]


def _sharing_matters(value: Any) -> bool:
    """One layer used twice is not two equal layers. Constants are shared or not as Python pleases."""
    if isinstance(value, np.ndarray):
        return value.dtype.hasobject
    return type(value) is not tuple and not isinstance(
        value, frozenset | range | CellType | CodeType | MethodType | np.generic | np.dtype
    )


def _in_order(members: Any, depth: int) -> list[Any]:
    """Members are ordered by their first parts alone, since they may refer back to the set."""
    if depth > 2:
        return [len(members)]
    return sorted(members, key=lambda member: [*map(_text, islice(_walk(member, depth + 1), 100))])


def _parts(value: Any) -> list[Any]:
    torch = sys.modules.get("torch")
    match value:
        case list() | tuple():
            return [*value, *_beside_contents(value)]
        case Mapping():
            return [*value.items(), *_beside_contents(value)]
        case CodeType():
            arguments = value.co_argcount, value.co_kwonlyargcount, value.co_flags, value.co_varnames
            return [value.co_code, value.co_consts, value.co_names, value.co_exceptiontable, arguments]
        case CellType():
            with suppress(ValueError):  # It is empty until its variable is assigned.
                return [value.cell_contents]
            return []
        case ModuleType():
            return [_members(value)] if _is_own_module(value) else [value.__name__]
        case type() if is_users_own(value.__module__):
            return [value.__name__, value.__bases__, _members(value)]
        case type():
            return [value.__module__, value.__qualname__]
        case FunctionType():
            return _function_parts(value)
        case MethodType():
            return [value.__func__, value.__self__]
        case property():
            return [value.fget, value.fset]
        case functools.cached_property():
            return [value.func]
        case functools.partial():
            return [value.func, value.args, sorted(value.keywords.items())]
        case np.ma.MaskedArray():
            return [value.data, np.ma.getmaskarray(value)]
        case np.ndarray() if value.dtype.hasobject:
            return [value.shape, *value.ravel().tolist()]
        case np.ndarray() | np.generic():
            return [str(value.dtype), value.shape, _Elements(np.asarray(value))]
        case _ if torch and isinstance(value, torch.Tensor):
            if torch.nn.parameter.is_lazy(value):
                return []
            hooks = [*(value._backward_hooks or {}).values()]
            elements = None if value.is_meta else _Elements(value)
            return [str(value.dtype), (*value.shape,), value.requires_grad, elements, hooks]
        case _ if torch and isinstance(value, torch.nn.Module):
            return [_with_hooks_renumbered(vars(value)), type(value)]
        case _ if is_users_own(type(value).__module__):
            return [_state(value), type(value)]
        case object(__wrapped__=wrapped):
            return [wrapped]
        case object(to_numpy=to_numpy, axes=axes, dtypes=dtypes):
            # A pandas table's blocks and caches vary with its history.
            return [to_numpy(), [axis.tolist() for axis in axes], str(dtypes)]
    return _as_pickled(value)


def _beside_contents(container: Any) -> list[Any]:
    if is_users_own(type(container).__module__):
        return [_state(container), type(container)]
    return [container.default_factory] if hasattr(type(container), "default_factory") else []


def _state(value: Any) -> dict[str, Any]:
    """An object's attributes and slots, without those that it caches when they are first read."""
    state: Any = object.__getstate__(value) if not isinstance(value, Exception) else vars(value)
    groups = state if isinstance(state, tuple) else [state]
    return _uncached(value, {name: each for group in groups for name, each in (group or {}).items()})


def _uncached(value: Any, state: dict[Any, Any]) -> dict[Any, Any]:
    return {
        name: each
        for name, each in state.items()
        if not isinstance(getattr(type(value), str(name), None), functools.cached_property)
    }


def _with_hooks_renumbered(state: dict[str, Any]) -> dict[str, Any]:
    """PyTorch keys hooks by a count of all those that the process has registered."""
    tables = {name: each for name, each in state.items() if "_hooks" in name and isinstance(each, dict)}
    keys = sorted(
        {key for table in tables.values() for key in table}, key=lambda key: (len(str(key)), str(key))
    )
    return state | {name: [(keys.index(key), table[key]) for key in table] for name, table in tables.items()}


def _as_pickled(value: Any) -> list[Any]:
    """A library's object, by what pickle would keep of it. Its repr may leave most of that out."""
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        return [re.sub(r" at 0x\w+", "", repr(value))]
    if isinstance(reduced, str):
        return [getattr(value, "__module__", None), getattr(value, "__qualname__", None), reduced]
    make, arguments, state, items, pairs = [*reduced, None, None, None][:5]
    state = _uncached(value, state) if isinstance(state, dict) else state
    return [make, arguments, state, [*(items or ())], [*(pairs or ())]]


def _is_own_module(module: Any) -> bool:
    if not isinstance(module, ModuleType):
        return False
    file = vars(module).get("__file__")
    return not is_library(file) if file else is_users_own(module.__name__)


def _members(owner: type | ModuleType) -> list[tuple[str, Any]]:
    """By name, since a class that has been pickled has them in another order."""
    return sorted(
        (name, imported(member))
        for name, member in list(vars(owner).items())
        # The function behind a class's annotations holds its whole namespace, caches included.
        if not isinstance(member, MemberDescriptorType) and not name.startswith("__annotate")
        if not _BOOKKEEPING.fullmatch(name)
        or (isinstance(member, FunctionType) and is_users_own(member.__module__))
    )


def _has_own_code(function: FunctionType) -> bool:
    """A decorator may have given it another function's `__module__`, so its globals decide."""
    return is_users_own(function.__globals__.get("__name__"))


def _function_parts(function: FunctionType) -> list[Any]:
    given = [function.__defaults__, function.__kwdefaults__, function.__closure__]
    if _has_own_code(function):
        return [function.__code__, *given, {**vars(function)}, _globals_read(function)]
    name = [function.__module__, function.__qualname__]
    made_for_user = "<locals>" in function.__qualname__ or is_users_own(function.__module__)
    return [*name, *given] if made_for_user else name


def _globals_read(function: FunctionType) -> dict[str, Any]:
    """Of one of the user's modules, only the attribute counts if the code reads just that."""
    read: dict[str, Any] = {}
    name = ""
    for each in instructions(function.__code__):
        if name and each.opname in ("LOAD_ATTR", "LOAD_METHOD") and _is_own_module(read[name]):
            module = read.pop(name)
            name = f"{name}.{each.argval}"
            read[name] = getattr(module, each.argval, None)
        elif each.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            # Each reading has its own entry, so that one of a whole module is not taken back.
            name = f"{len(read)} {each.argval}"
            read[name] = imported(function.__globals__.get(each.argval))
        else:
            name = ""
    return read
