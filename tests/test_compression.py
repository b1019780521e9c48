"""Compressors, their bytes, and error feedback."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from naive.comparison import GOSSIP, SERVER, cases, compressed, method, run
from scipy import optimize

import dflsim
from dflsim.core.framing import Layout
from dflsim.core.noise import Noise, NoiseKey, noise_keys
from dflsim.methods.compression.feedback import RESIDUAL, Residuals
from dflsim.scenario.loading import load_scenario

quickly = settings(derandomize=True, deadline=None, max_examples=30)
entries = st.floats(-1000, 1000, width=32).map(lambda value: round(value, 4)) | st.sampled_from(
    [0.0, 1.0, -1.0]
)
vectors = st.lists(entries, min_size=1, max_size=40).map(torch.tensor)
ratios = st.floats(0.01, 1)


def compressor(kind, feedback=None, **options):
    return load_scenario({"server": {}} | compressed(kind, feedback, **options)).compression


def draws(compression, vector, count=1, contractive=True):
    """Rows of C(vector), made as one wave."""
    vectors, nodes = vector.repeat(count, 1), np.arange(count)
    keys = torch.from_numpy(noise_keys(0, "test", nodes, 0 * nodes))
    noise = Noise([NoiseKey(0, "test", node, 0) for node in nodes], keys)
    return compression.compress(vectors, noise, contractive).add_to(torch.zeros_like(vectors)).double()


def error_share(compression, vector, count=1):
    """The mean of |C(x) - x|^2 / |x|^2, and four standard errors of it."""
    shares = (draws(compression, vector, count) - vector).square().sum(1) / (
        vector.double().square().sum() or 1
    )
    return float(shares.mean()), 4 * float(shares.std(correction=0)) / count**0.5 + 1e-5


@quickly
@given(vectors, ratios)
def test_topk_is_exact_and_contracts(vector, ratio):
    topk = compressor("topk", ratio=ratio)
    (indices,), (values,) = topk.compress(vector[None], None, True)
    count = max(1, math.floor(ratio * len(vector) + 1e-9))
    assert len(set(indices.tolist())) == len(indices) == count
    assert torch.equal(values.abs().sort(descending=True).values, vector.abs().topk(count).values)
    assert error_share(topk, vector)[0] <= 1 - count / len(vector) + 1e-6


@pytest.mark.parametrize("ratio", [0.001, 0.1, 0.95])
@pytest.mark.parametrize("shape", ["smooth", "ties", "zeros", "spikes"])
@pytest.mark.parametrize("on_host", [True, False])
def test_topk_of_a_long_vector_is_exact_and_breaks_ties_by_index(monkeypatch, on_host, shape, ratio):
    monkeypatch.setattr("dflsim.core.devices.is_host", lambda _: on_host)
    values = np.random.default_rng(0).standard_normal(20_000, np.float32)
    values = {"ties": values.round(), "zeros": values * 0}.get(shape, values)
    if shape == "spikes":
        values[::16] *= 100
    count = round(ratio * len(values))
    wave = np.stack([values, values[::-1]])
    indices, _ = compressor("topk", ratio=ratio).compress(torch.from_numpy(wave), None, True)
    assert indices.tolist() == [sorted(np.argsort(-abs(row), kind="stable")[:count]) for row in wave]


@quickly
@given(vectors.filter(torch.any), ratios)
def test_randk_contracts_on_average(vector, ratio):
    randk = compressor("randk", ratio=ratio)
    share, margin = error_share(randk, vector, 300)
    assert share == pytest.approx(1 - randk.entries(len(vector)) / len(vector), abs=margin)


@quickly
@given(vectors.filter(torch.any))
def test_sign_contracts_by_the_vectors_density(vector):
    density = float(vector.abs().sum() ** 2 / (len(vector) * vector.square().sum()))
    assert error_share(compressor("sign"), vector)[0] == pytest.approx(1 - density, abs=1e-5)


@quickly
@given(vectors, st.sampled_from([1, 2, 7, 127]))
def test_qsgd_is_unbiased_and_contracts_under_feedback(vector, s):
    qsgd, d, unit = compressor("qsgd", levels=s), len(vector), float(vector.norm()) / s or 1
    share, margin = error_share(qsgd, vector, 150)
    assert share <= 1 - 1 / (1 + min(d / s**2, d**0.5 / s)) + margin
    levels = draws(qsgd, vector, 150, contractive=False) / unit
    assert (levels - levels.round()).abs().max() < 1e-4
    assert (levels.mean(0) - vector / unit).abs().max() < 4.5 * 0.5 / 150**0.5


@pytest.mark.parametrize(
    ("kind", "options", "payload", "headers"),
    [
        ("none", {}, 4 * 80_000, 0),
        ("topk", {"ratio": 0.01}, 8 * 800, 0),
        ("randk", {"ratio": 0.01}, 4 * 800, 3),
        ("sign", {}, 80_000 // 8, 8),
        ("qsgd", {}, 80_000, 58),
        ("qsgd", {"levels": 1}, 80_000 // 4, 15),
    ],
)
def test_bytes_count_a_header_in_each_chunk_and_statistics_in_full(kind, options, payload, headers):
    framing = compressor(kind, **options).framing(Layout(80_000, 100, 1400))
    assert framing.size == payload + 4 * headers + 4 * 100
    assert framing.sizes.max() <= 1400


@pytest.mark.parametrize(("residual", "expected"), [("keep", 1), ("leak", 0.15)])
def test_the_update_of_a_residual_with_no_gradient(residual, expected):
    residuals = Residuals(compressor("topk", {"residual": residual}).feedback, Layout(1, 0, 4))
    kept, model = torch.tensor([[residuals.kept(SimpleNamespace(progress=0.5))]]), torch.zeros(1, 1)
    assert float(residuals.update({RESIDUAL: torch.ones(1, 1)}, kept, model, model)) == pytest.approx(
        expected
    )


class Slope(torch.nn.Module):
    """Its gradient does not depend on its weights, so the sum of all local updates is known."""

    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.zeros(10))

    def forward(self, rows):
        return (self.w - self.w.detach()).expand(len(rows), -1)


@pytest.mark.parametrize("kind", ["topk", "randk", "sign", "qsgd", "gossip"])
@pytest.mark.parametrize("feedback", ["ef", "sapef", {"residual": "leak"}], ids=str)
def test_keep_conserves_the_sum_of_what_was_sent_and_the_residual(kind, feedback):
    alone = {"data": {"dataset": "quadratic"}, "model": Slope, "train": {"lr": 0.1}, "eval": {"every": 8}}
    if kind == "gossip":
        kind, alone = "topk", alone | {"topology": {"kind": "ring", "nodes": 1}, "duration": 8}
    else:
        alone |= {"server": {"clients": 1, "rounds": 8}}
    outcome = run(alone, compressed(kind, feedback))
    everything = 8 * 3 * 0.1 * torch.tensor(load_scenario(alone).data.load(0, 1).train_y[0])
    missing, residual = (
        float((everything - outcome.models[0]).norm()),
        outcome.result.metrics["residual_norm"],
    )
    assert (missing == pytest.approx(residual.iloc[-1], abs=1e-5)) == isinstance(feedback, str)


def test_gradient_mismatch_on_a_quadratic_is_the_squared_residual():
    scenario = {
        "data": {"dataset": "quadratic"},
        "server": {"clients": 1, "rounds": 3},
        "compression": "topk",
    }
    metrics = run(scenario, {"eval.mismatch": True}).result.metrics.iloc[1:]
    assert metrics["residual_norm"].min() > 0.1
    assert metrics["gradient_mismatch"].tolist() == pytest.approx(
        (metrics["residual_norm"] ** 2).tolist(), 1e-4
    )


@pytest.mark.parametrize("s", [0.01, 0.2, 1.5])
def test_the_optimal_alpha_has_the_least_contraction_factor(s):
    best = optimize.minimize_scalar(lambda alpha: dflsim.contraction_factor(alpha, s, 0.1))
    assert dflsim.optimal_alpha(s) == pytest.approx(best.x)
    assert best.fun == pytest.approx(0.9 * 24 * s**2 / (1 + 12 * s**2))


def test_ratio_one_is_the_dense_rule_with_equal_periods_and_no_loss():
    even = {"nodes.period": 1, "channel.loss": 0, "ties": "together", "model.norm": "batch"}
    torch.testing.assert_close(
        run(GOSSIP, even | compressed("topk", ratio=1)).models, run(GOSSIP, even).models
    )


@cases(
    topk=compressed("topk", ratio=0.02),
    heavy_weights=compressed("randk") | method("dflaa", c_min=0, q_floor=0.001),
    median=compressed("topk") | method("median"),
    fill_zero=method("dflaa", fill="zero"),
    swift=method("swift"),
    push_sum=method("push_sum") | {"train.lr": 0.001},
    robust_push_sum=method("robust_push_sum"),
    choco=compressed("sign") | method("choco", gamma=1),
    attack={"attack": "sign_flip"},
    server={"server.lr": 3},
    server_topk={"server.lr": 3} | compressed("topk"),
    cser={"server.lr": 3} | compressed("qsgd") | method("cser", reset_every=2),
    scaffold={"server.lr": 3} | method("scaffold"),
    scafcom={"server.lr": 3} | compressed("sign") | method("scafcom"),
)
def test_batch_norm_variances_stay_positive_under_loss(overrides):
    harsh = {"model.norm": "batch", "channel.loss": 0.5, "train.steps": 12, "train.lr": 0.02, "eval.every": 1}
    # Variances fall from 1 to about 0.1 in one step, so any step beyond the trained model would cross zero.
    variances = run(SERVER if "server.lr" in overrides else GOSSIP, harsh | overrides).history[..., -6:]
    assert 0 < variances.min() < 0.3


class Largest(dflsim.Sparsifier):
    def select(self, vector, count, rng):
        return vector.abs().topk(count).indices.sort().values.tolist()


class Repeats(dflsim.Sparsifier):
    def select(self, vector, count, rng):
        return torch.zeros(count, dtype=torch.int64)


class OutOfRange(dflsim.Sparsifier):
    def select(self, vector, count, rng):
        return torch.arange(count) - 1


class SignInPlace(dflsim.Quantizer):
    def entry_bits(self):
        return 1

    def quantize(self, vector, rng):
        size = vector.abs().mean()
        return vector.ge_(0).mul_(2).sub_(1).mul_(size)


class ReturnsOneNumber(dflsim.Quantizer):
    def quantize(self, vector, rng):
        return vector.mean(0, keepdim=True)


@pytest.mark.parametrize(
    ("base", "own", "built_in"),
    [
        (GOSSIP, Largest, "topk"),
        (SERVER, Largest, "topk"),
        (GOSSIP | method("choco", gamma=0.3), SignInPlace, "sign"),
        (SERVER, SignInPlace, "sign"),
        (SERVER | method("cser"), SignInPlace, "sign"),
    ],
)
def test_a_users_compressor_equals_the_built_in_one_that_it_copies(base, own, built_in):
    own, built_in = (run(base, compressed(kind)) for kind in (own, built_in))
    assert torch.equal(own.models, built_in.models)
    assert own.result.summary["bytes_sent"] == built_in.result.summary["bytes_sent"]


@pytest.mark.parametrize("kind", [Repeats, OutOfRange, ReturnsOneNumber])
def test_a_users_compressor_is_told_what_it_must_return(kind):
    with pytest.raises(dflsim.InputError, match=r"compression: .* must return"):
        run(SERVER, compressed(kind))
