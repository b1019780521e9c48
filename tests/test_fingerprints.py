"""Distinct values have distinct fingerprints, and equal ones agree in any process."""

import collections
import functools
import os
import pickle
import random
import subprocess
import sys
import types
from pathlib import Path

import cloudpickle
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from torch import nn

from dflsim.config.fingerprints import file_digest, fingerprint
from dflsim.config.ownership import is_library

CODE = """
import dataclasses, enum, functools, torch
from torch import nn

class Net(nn.Module):
    width = 2
    def __init__(self, extra):
        super().__init__()
        self.extra = extra
    def zebra(self): return self.extra
    def forward(self, x): return super().forward(self.zebra())
    @staticmethod
    def apple(): return {1, "a", "b", "c"}

class Slotted:
    __slots__ = ("held",)
    def __init__(self, held): self.held = held

@dataclasses.dataclass
class Config:
    held: object
    rate: float = 0.1

class Listed(list):
    def __init__(self, held): self.held = held

class Colour(enum.Enum):
    RED = 1
    BLUE = 2

def closure(held): return lambda: held

def with_default(held):
    def function(x=held): return x
    return function

def with_attribute(held):
    def function(): return function.held
    function.held = held
    return function

def decorated(held): return torch.no_grad()(closure(held))

def disguised(held): return functools.wraps(torch.nn.functional.relu)(closure(held))
"""


def defined(code, **given):
    names = {"__name__": "__main__", **given}
    exec(code, names)
    return types.SimpleNamespace(**names)


def changed_in_the_middle(value):
    array = np.zeros(3000)
    array[1500] = value
    return array


def hooked(scale):
    layer = nn.Identity()
    layer.register_forward_hook(lambda module, inputs, outputs: outputs * scale)
    return layer


def leaves(own):
    """Makers of values that all differ."""
    plain = [None, 0, 1, 1.0, True, "1", b"1", "end", Path("1"), 1j, nn.Tanh, nn.ELU, torch.tanh, np.tanh]
    plain += [torch.float16, torch.float32, own.Colour.RED, own.Colour.BLUE, range(3), range(4)]
    makers = [lambda value=value: value for value in plain]
    for make in (
        changed_in_the_middle,
        lambda n: np.zeros((n, 2 // n)),
        lambda n: np.ma.array([1, 2], mask=[n == 1, False]),
        lambda n: torch.tensor([2**60 + n]),
        lambda n: torch.tensor([n * 1j]),
        lambda n: torch.tensor(n, dtype=torch.bfloat16),
        lambda n: pd.DataFrame({f"column {n}": [1, 2]}),
        lambda n: scipy.sparse.csr_array(changed_in_the_middle(n)[None]),
        lambda n: types.SimpleNamespace(array=changed_in_the_middle(n)),
        lambda n: nx.path_graph(n + 1),
        lambda n: np.random.default_rng(n),
        lambda n: {frozenset({"a", "b"}), frozenset({"c", n}), "d", "e"},
        lambda n: collections.defaultdict([int, list][n - 1]),
        hooked,
    ):
        makers += [functools.partial(make, 1), functools.partial(make, 2)]
    return makers


def holders(own):
    return [
        *(own.Net, own.Slotted, own.Config, own.Listed, own.closure, own.with_default),
        *(own.with_attribute, own.decorated, own.disguised),
        lambda held: [held],
        lambda held: (held,),
        lambda held: {"key": held},
        lambda held: collections.deque([held]),
        lambda held: functools.partial(print, held),
        lambda held: functools.partial(print, end=held),
        lambda held: own.Net(held).zebra,
    ]


def built(recipe, own):
    """A recipe is a leaf's number, a holder's number with a recipe, or a list of recipes."""
    if isinstance(recipe, int):
        return leaves(own)[recipe]()
    if isinstance(recipe[0], int) and len(recipe) == 2:
        return holders(own)[recipe[0]](built(recipe[1], own))
    return [built(each, own) for each in recipe]


def recipes():
    own, draws = defined(CODE), random.Random(0)
    kinds, ways = range(len(leaves(own))), range(len(holders(own)))

    def drawn(depth):
        if depth == 0:
            return draws.choice(kinds)
        if draws.random() < 0.3:
            return tuple(drawn(depth - 1) for _ in range(3))
        return draws.choice(ways), drawn(depth - 1)

    every_holder = [(way, kind) for way in ways for kind in (1, 2)]
    repeats = [(10, 11, 10), (10, 11, 11), (10, 10, 11)]
    return list(dict.fromkeys([*kinds, *every_holder, *repeats, *(drawn(1 + n % 3) for n in range(150))]))


def test_distinct_values_differ_and_equal_ones_agree():
    first, second, owners = defined(CODE), defined(CODE), {}
    for recipe in recipes():
        digest = fingerprint(built(recipe, first))
        assert owners.setdefault(digest, recipe) == recipe
        assert fingerprint(built(recipe, second)) == digest, recipe


def test_fingerprints_survive_the_journey_to_another_process():
    own = defined(CODE)
    values = [built(recipe, own) for recipe in recipes()]
    code = (
        "import pickle, sys\nfrom dflsim.config.fingerprints import fingerprint\n"
        "print(*map(fingerprint, pickle.load(sys.stdin.buffer)))"
    )
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    try:
        sent = cloudpickle.dumps(values)
    finally:
        cloudpickle.unregister_pickle_by_value(sys.modules[__name__])
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    there = subprocess.check_output([sys.executable, "-c", code], input=sent, env=environment).split()
    pairs = zip(recipes(), values, there, strict=True)
    assert [recipe for recipe, value, digest in pairs if fingerprint(value) != digest.decode()] == []


def test_a_layer_used_twice_is_not_two_equal_layers():
    one, other = nn.Linear(1, 1), nn.Linear(1, 1)
    twin = pickle.loads(pickle.dumps(one))
    orders = [(one, other, one), (one, other, other), (one, other, twin)]
    assert len({fingerprint(nn.Sequential(*layers)) for layers in orders}) == 3


def test_the_names_of_arguments_count():
    first, second = defined("def f(a, b): return a - b"), defined("def f(b, a): return b - a")
    assert fingerprint(first.f) != fingerprint(second.f)


def test_use_does_not_change_a_graph_or_a_table():
    graph, table = nx.path_graph(3), pd.DataFrame({"a": [1, 2]})
    before = fingerprint([graph, table])
    assert (len(graph.edges), graph.degree[1], table["a"].sum()) == (2, 2, 3)
    assert fingerprint([graph, table]) == before


def test_of_a_users_module_what_is_read_counts_as_it_is_in_memory():
    module = types.ModuleType("own_settings")
    module.RATE, module.OTHER = 1, 1
    code = defined("def one(): return settings.RATE\ndef whole(): return vars(settings)", settings=module)
    one, whole = fingerprint(code.one), fingerprint(code.whole)
    module.OTHER = 2
    assert (fingerprint(code.one) == one, fingerprint(code.whole) == whole) == (True, False)
    module.RATE = 2
    assert fingerprint(code.one) != one


def test_depth_and_cycles_are_no_obstacle():
    def chain(last):
        head = defined(CODE).Slotted(last)
        ring = head.held = [last, {head}]
        return functools.reduce(lambda inner, _: [inner], range(3 * sys.getrecursionlimit()), ring)

    assert fingerprint(chain(1)) == fingerprint(chain(1)) != fingerprint(chain(2))


@pytest.mark.parametrize(("file", "installed"), [("big/models/net.py", True), ("mine/net.py", False)])
def test_a_package_is_a_library_in_whatever_folder_it_was_installed(tmp_path, file, installed):
    (tmp_path / "big-1.0.dist-info").mkdir()
    (tmp_path / "big-1.0.dist-info/RECORD").write_text("big/models/net.py,,\n")
    assert is_library(tmp_path / file) == installed


def test_an_edit_that_keeps_a_files_size_and_date_is_seen(tmp_path):
    path = tmp_path / "file"
    digests = set()
    for text in "123":
        path.write_text(text)
        os.utime(path, (0, 0))
        digests.add(file_digest(path))
    assert len(digests) == 3
