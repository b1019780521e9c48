"""The public protocol: what a user's method gets, what it pays for, and what is refused."""

import numpy as np
import pytest
import torch
from own_methods import Drifting, Ratio, Restless, Scaffold
from small_runs import PAIR, final_models, run, simulate, vectors

import dflsim
from dflsim import InputError
from dflsim.compute import device
from dflsim.core.functions import Function, State
from dflsim.methods.inbox import Inbox
from dflsim.methods.protocol import Agent

BASE = vectors(8) | {"train": {"lr": 0.1, "steps": 1}, "channel": {"loss": 0, "chunk_bytes": 16}}
GOSSIP = BASE | {"topology": {"kind": "complete", "nodes": 3}, "duration": 6, "ties": "together"}
GOSSIP |= {"eval": {"every": 6}}
SERVER = BASE | {"server": {"clients": 3, "participation": 0.7, "rounds": 6}, "eval": {"every": 6}}
LOSSY = {"channel": {"loss": 0.4, "chunk_bytes": 16}}


@pytest.fixture(autouse=True)
def _no_search_for_cycles(monkeypatch):
    """After each failed run, one would take longer than the test."""
    monkeypatch.setattr("gc.collect", lambda *_: 0)


def own(base, **members):
    return type(base)("Own", (base,), {"__module__": __name__, **members})


def named(name, function):
    function.__name__ = name
    return function


def with_hook(base, name, function, **members):
    """A scenario whose method or compressor has this hook."""
    kind = own(base, **{name: named(name, function)}, **members)
    scenario = GOSSIP if issubclass(base, dflsim.GossipMethod | dflsim.ValueRule) else SERVER
    return scenario | {"aggregator" if issubclass(base, dflsim.Aggregator) else "compression": kind}


@pytest.mark.parametrize(
    ("scenario", "ours", "theirs"),
    [
        (GOSSIP, own(dflsim.GossipMethod), "soft_dsgd"),
        (GOSSIP | {"send": "random_peers", "ties": "in_order"}, Ratio, "push_sum_scaled"),
        (SERVER | LOSSY, own(dflsim.ServerMethod), "fedavg"),
        (
            SERVER | LOSSY | {"compression": {"kind": "randk", "ratio": 0.5}},
            own(dflsim.ServerMethod),
            "fedavg",
        ),
        (SERVER, Scaffold, "scaffold"),
    ],
)
def test_built_in_methods_can_be_written_again(scenario, ours, theirs):
    found, expected = (final_models(scenario | {"aggregator": each})[1] for each in (ours, theirs))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_every_vector_costs_bytes_and_a_code_costs_its_bits():
    assert simulate(GOSSIP | {"aggregator": Restless}).summary["bytes_sent"] == 6 * 6 * (32 + 4)
    assert simulate(SERVER | {"aggregator": Scaffold}).summary["bytes_sent"] == 6 * 2 * (32 + 32)
    assert simulate(SERVER | {"compression": Drifting}).summary["bytes_sent"] == 6 * 2 * (3 + 4)


def test_each_vector_loses_its_own_chunks_and_a_remembered_one_keeps_its_last_value():
    seen = []

    class Counting(dflsim.GossipMethod):
        sends = ("plain", "kept")
        remembers = ("kept",)

        def send(self, state, nodes):
            return dict.fromkeys(self.sends, nodes.step.expand_as(nodes.after))

        def weigh(self, inbox, node):
            masks.append((inbox[0].step, inbox[0].mask.repeat(4)))
            return [1]

        def combine(self, state, nodes, inbox):
            if len(inbox):
                seen.append((int(nodes.step[-1]), [inbox.values(name)[0].tolist() for name in self.sends]))
            return nodes.after

    masks, kept = [], np.zeros(8)
    run(GOSSIP | LOSSY | {"topology": PAIR, "duration": 20, "aggregator": Counting})
    assert any((mask[:8] != mask[8:]).any() for _, mask in masks)
    for (step, mask), values in zip(masks, dict(seen).values(), strict=True):
        kept[mask[8:]] = step
        assert values == [(step * mask[:8]).tolist(), kept.tolist()]


class OnAgents(dflsim.Aggregator):
    """What a method of the engine's own protocol makes of its trained model is up to `published`."""

    def agents(self, setup):
        method = self

        class Own(Agent):
            def publish(self):
                self.model = self.node.train(self.model)
                return method.published(self.node, self.model)

            def aggregate(self):
                pass

        return [Own(node, setup.initial[0], Inbox()) for node in setup.nodes]


@pytest.mark.parametrize(
    "header", [list(range(17)), np.zeros((3, 6)), torch.zeros(1), "text", {"a": [[0] * 17]}]
)
def test_a_header_holds_only_a_few_numbers(header):
    with pytest.raises(InputError, match="at most 16 numbers"):
        simulate(with_hook(dflsim.GossipMethod, "header", lambda self, node: header))


def test_an_agent_cannot_send_a_model_in_its_header():
    free_rider = own(OnAgents, published=lambda self, node, model: node.payload(model, extra=model))
    with pytest.raises(InputError, match="at most 16 numbers, not a Version"):
        simulate(GOSSIP | {"aggregator": free_rider})


def test_a_header_is_that_of_the_step_that_sent_it():
    class Reusing(dflsim.GossipMethod):
        def header(self, node):
            node.memory.setdefault("header", [0] * 16)[0] = node.step
            return node.memory["header"]

        def weigh(self, inbox, node):
            lags.extend((each.step - each.header[0], node.step - each.step) for each in inbox)
            return [1] * len(inbox)

    lags = []
    simulate(GOSSIP | {"aggregator": Reusing, "link": {"latency": 1.5}})
    assert set(lags) == {(0, 2)}


def setting(name, value):
    def send(self, state, nodes):
        state[name] = value(nodes)
        return {"model": nodes.after}

    return send


Gossip, Served = dflsim.GossipMethod, dflsim.ServerMethod
ALONE = "other results alone"
MISTAKES = [
    (Gossip, "send", lambda self, state, nodes: nodes.after, "must return a dict with the keys in `sends`"),
    (Gossip, "send", lambda self, state, nodes: {"model": nodes.after[0]}, r"shape \[3, 8\].* not \[8\]"),
    (Gossip, "send", lambda self, state, nodes: {"model": nodes.after.numpy()}, "not ndarray"),
    (Gossip, "send", lambda self, state, nodes: {"model": nodes.after * 1j}, "real numbers"),
    (Gossip, "send", lambda self, state, nodes: {"model": state["v"]}, "'v' is not in `keeps`"),
    (Gossip, "send", setting("v", lambda nodes: nodes.after), "'v' is not in `keeps`"),
    (Restless, "send", setting("older", lambda nodes: 0), r"state\['older'\] must be a tensor"),
    (Gossip, "send", lambda self, state, nodes: {"model": nodes.after.mul_(1)}, "in place"),
    (Gossip, "send", lambda self, state, nodes: nodes.after @ nodes.after, r"own_methods.py, line \d+: Runt"),
    (Gossip, "send", lambda self, state, nodes: {"model": nodes.after / nodes.after.norm()}, ALONE),
    (Gossip, "send", lambda self, state, nodes: {"model": torch.rand_like(nodes.after)}, ALONE),
    (Gossip, "start", lambda self, state, nodes: nodes.after, "no attribute 'after'"),
    (Gossip, "combine", lambda self, state, nodes, inbox: None, "combine.. returns .* not NoneType"),
    (Gossip, "combine", lambda self, state, nodes, inbox: inbox.sum("y"), "'y' is not in `sends`"),
    (Gossip, "combine", lambda self, state, nodes, inbox: inbox.sum("model") / len(inbox), ALONE),
    (Gossip, "weigh", lambda self, inbox, node: [-1] * len(inbox), "weight of 0 or more"),
    (Gossip, "aggregate", lambda self: None, "not one of the hooks .*send, header, weigh, combine;"),
    (Gossip, "sned", lambda self: None, "not one of the hooks"),
    (Served, "weigh", lambda self: None, "not one of the hooks .*upload, weight, descent;"),
    (dflsim.Codec, "encode", lambda self: None, "must define sections"),
    (Gossip, "start", lambda self, state, nodes: setattr(self, "count", 1), "cannot change; use `state`"),
    (Gossip, "weigh", lambda self, inbox, node: 1.0, "weight of 0 or more"),
    (Gossip, "lengths", lambda self, shapes: {"model": 3}, "as long as the parameters"),
    (Gossip, "lengths", lambda self, shapes: {"modle": 3}, "'modle'"),
    (Gossip, "lengths", lambda self, shapes: [3], "lengths.. must"),
    (Served, "descent", lambda self, state, server, inbox: inbox.values("update"), r"shape \[1, 8\]"),
    (Served, "weight", lambda self, samples: None, "weight.. must return"),
    (Drifting, "code", lambda self, layer, state, noise: layer[:, 1:], "code.. returns"),
    (Drifting, "code", lambda self, layer, state, noise: layer.sign() * layer.abs().mean(), ALONE),
    (Drifting, "sections", lambda self, shape: [24], "list of dflsim.Section"),
    (Drifting, "sections", lambda self, shape: dflsim.Section(8), "list of dflsim.Section"),
    (Drifting, "keeps", lambda self, shape: ("scale",), "keeps.. must"),
    (Drifting, "decodable", lambda self, shape, arrived: arrived[0][:, 1:], "decodable.. returns"),
    (dflsim.Quantizer, "quantize_wave", lambda self, vectors, noise: vectors / vectors.norm(), ALONE),
    (dflsim.Quantizer, "quantize_wave", lambda self, vectors, noise: vectors[0], "quantize_wave.. returns"),
    (dflsim.Sparsifier, "select", lambda self, vector, count, rng: None, "select.. must return 1"),
    (dflsim.Sparsifier, "select", lambda self, vector, count, rng: [0.5], "select.. must return 1"),
    (dflsim.ValueRule, "combine_wave", lambda self, votes, arrived: votes.mean(1) / votes.norm(), ALONE),
    (dflsim.ValueRule, "combine", lambda self, own, values, arrived, state: own @ values, "line"),
]


@pytest.mark.parametrize(("base", "name", "hook", "message"), MISTAKES)
def test_a_mistake_gets_one_line(base, name, hook, message):
    with pytest.raises(InputError, match=message) as caught:
        run(with_hook(base, name, hook))
    assert "\n" not in str(caught.value)


@pytest.fixture(params=["waves of one", "waves of many"])
def _any_wave(request, monkeypatch):
    """A wave of one is lent the very rows of the store, and a wider one gets copies."""
    if request.param == "waves of one":
        monkeypatch.setattr(device, "CPU_TASK_BYTES", 1)


@pytest.mark.usefixtures("_any_wave")
class TestNothingKeepsARecycledRow:
    def test_state_takes_a_copy_of_what_is_put_in_it(self):
        class Remembering(dflsim.GossipMethod):
            keeps = ("prev", "older")

            def send(self, state, nodes):
                seen.extend(torch.stack([nodes.after, state["prev"], state["older"]], 1).tolist())
                state["older"], state["prev"] = state["prev"], nodes.after
                return {"model": nodes.after}

        seen = []
        run(GOSSIP | {"aggregator": Remembering})
        before = {tuple(after): prev for after, prev, _ in seen} | {(0,) * 8: [0] * 8}
        assert len(before) == 6 * 3 + 1
        assert all(before[tuple(prev)] == older for _, prev, older in seen)

    def test_so_does_the_state_of_an_applied_function(self):
        def remember(state, models):
            seen.extend(zip(map(tuple, models.tolist()), map(tuple, state["prev"].tolist()), strict=True))
            state["prev"] = models
            return state, []

        def published(self, node, model):
            node.program.apply(function, node.index, model)
            return node.payload(model)

        seen, function = [], Function("remember", remember, state=[State("prev", 8)])
        run(GOSSIP | {"aggregator": own(OnAgents, published=published)})
        assert len(seen) == len(dict(seen)) == 6 * 3
        assert len({prev for _, prev in seen} & dict(seen).keys()) == 5 * 3

    @pytest.mark.parametrize(
        ("base", "name", "result"),
        [
            (dflsim.ValueRule, "combine", lambda own, values, arrived, state: own + values.mean(0)),
            (dflsim.Sparsifier, "select", lambda vector, count, rng: [0]),
            (dflsim.Sparsifier, "select_wave", lambda vectors, count, noise: vectors.topk(count).indices),
            (dflsim.Quantizer, "quantize", lambda vector, rng: vector),
            (dflsim.Quantizer, "quantize_wave", lambda vectors, noise: vectors),
            (Drifting, "code", lambda layer, state, noise: layer),
        ],
    )
    def test_what_these_hooks_get_is_theirs_to_keep(self, base, name, result):
        def hook(self, *arguments):
            kept.extend((each, each.clone()) for each in arguments if isinstance(each, torch.Tensor))
            return result(*arguments)

        kept = []
        run(with_hook(base, name, hook))
        assert len(kept) >= 6
        assert all(torch.equal(*pair) for pair in kept)

    @pytest.mark.parametrize(
        ("base", "name", "keep", "result"),
        [
            (Gossip, "start", lambda _, nodes: nodes.before[0, :2], lambda _, nodes: nodes.before),
            (Gossip, "start", lambda _, nodes: nodes.before.numpy(), lambda _, nodes: nodes.before),
            (Restless, "start", lambda state, _: state["older"].detach(), lambda _, nodes: nodes.before),
            (Gossip, "combine", lambda *given: given[2], lambda _, nodes, inbox: nodes.after),
            (
                Served,
                "descent",
                lambda _, server, inbox: server.model,
                lambda *given: given[2].mean("update"),
            ),
            (Drifting, "code", lambda _, state, noise: state["scale"], lambda layer, *_: layer),
            (dflsim.ValueRule, "combine_wave", lambda votes, _: votes[:, 0], lambda votes, _: votes.mean(1)),
        ],
    )
    def test_the_others_are_stopped_if_they_keep_a_view(self, base, name, keep, result):
        def hook(self, *arguments):
            kept.append(keep(*arguments))
            return result(*arguments)

        kept = []
        with pytest.raises(InputError, match="keeps one of its tensors"):
            run(with_hook(base, name, hook))
