"""Channels against their closed forms."""

import math

import numpy as np
import pytest
from small_runs import PAIR, chunks, simulate, trace_of

import dflsim
from dflsim.core.framing import unpack
from dflsim.scenario.build import build_network
from dflsim.scenario.loading import load_scenario


def masks(channel, messages, size, topology=PAIR):
    """A row for each message on the first link."""
    losses = build_network(load_scenario({"topology": topology, "channel": channel})).losses()[0]
    return unpack([losses.take(size, 0) for _ in range(messages)], size)


def mean_burst(arrived):
    lost = ~arrived.ravel()
    return lost.sum() / (lost[0] + (lost[1:] & ~lost[:-1]).sum())


def test_bernoulli_losses_are_independent():
    arrived = masks({"loss": 0.3}, 2000, 100)
    assert 1 - arrived.mean() == pytest.approx(0.3, abs=0.004)
    assert mean_burst(arrived) == pytest.approx(1 / 0.7, rel=0.01)


@pytest.mark.parametrize(("loss", "burst"), [(0.1, 1), (0.3, 10), (0.5, 1), (0.9, 25)])
@pytest.mark.parametrize("size", [7, 1000])
def test_gilbert_elliott_has_the_stated_loss_and_burst(loss, burst, size):
    arrived = masks({"kind": "gilbert_elliott", "loss": loss, "burst": burst}, 300_000 // size, size)
    assert 1 - arrived.mean() == pytest.approx(loss, abs=0.01)
    assert mean_burst(arrived) == pytest.approx(burst, rel=0.04)


def test_a_burst_lasts_across_messages():
    arrived = masks({"kind": "gilbert_elliott", "loss": 0.4, "burst": 5}, 3000, 600)
    follows_a_loss = arrived[1:, 0][~arrived[:-1, -1]]
    assert follows_a_loss.mean() == pytest.approx(1 / 5, abs=0.035)


def test_gilbert_elliott_starts_in_its_steady_state():
    scenario = chunks(1, kind="gilbert_elliott", loss=0.3, burst=1000)
    links = simulate(scenario | {"topology": {"kind": "complete", "nodes": 40}, "duration": 1}).links
    assert links["delivered"].mean() == pytest.approx(0.7, abs=0.035)


def test_a_burst_too_short_for_the_loss_is_refused():
    with pytest.raises(dflsim.InputError, match=r"channel\.burst.*at least 9"):
        simulate({"channel": {"kind": "gilbert_elliott", "loss": 0.9, "burst": 2}})


@pytest.mark.parametrize("kind", ["bernoulli", "gilbert_elliott", "rayleigh"])
def test_no_loss_and_total_loss_are_exact(kind):
    assert masks({"kind": kind, "loss": 0}, 10, 1000).all()
    assert not masks({"kind": kind, "loss": 1}, 10, 1000).any()


@pytest.mark.parametrize(
    ("keys", "outage"),
    [
        ({"snr_db": 10}, 1 - math.exp(-0.1)),
        ({"snr_db": 5, "threshold_db": 5}, 1 - math.exp(-1)),
        ({"loss": 0.25}, 0.25),
        ({"snr_db": 0, "loss": 0.5}, 1 - 0.5 * math.exp(-1)),
    ],
)
def test_rayleigh_outage(keys, outage):
    arrived = masks({"kind": "rayleigh", "coherence": 7, **keys}, 700, 600)
    assert 1 - arrived.mean() == pytest.approx(outage, abs=0.007)
    fades = arrived.reshape(-1, 7)
    assert (fades == fades[:, :1]).all()
    assert mean_burst(fades[:, 0]) == pytest.approx(1 / (1 - outage), rel=0.03)


def test_rayleigh_outage_follows_distance():
    places = {"names": list("abc"), "positions": [[0, 0], [3, 4], [0, 10]]}
    scenario = chunks(500, kind="rayleigh", reference_snr_db=20, path_loss_exponent=2, coherence=1)
    links = simulate(scenario | {"topology": PAIR | places | {"links": [["a", "b"], ["a", "c"]]}}).links
    delivery = np.exp([-25 / 100, -100 / 100])
    np.testing.assert_allclose(1 - links["loss"], delivery)
    np.testing.assert_allclose(links["delivered"], delivery, atol=0.01)
    with pytest.raises(dflsim.InputError, match="no positions"):
        simulate(scenario | {"topology": "ring"})


@pytest.mark.parametrize(
    ("keys", "heard"),
    [({}, [1, 2, 6, 7, 8]), ({"start": 4}, [2, 3, 4, 5, 6, 7, 8]), ({"speed": 0.5}, [1, 2, 3, 4, 5])],
)
def test_replay_follows_the_trace_in_time(tmp_path, keys, heard):
    (path := tmp_path / "t.csv").write_text("time,source,target,delivery\n0,a,b,1\n3,a,b,0\n6,a,b,1\n")
    scenario = chunks(5, kind="replay", path=path, **keys) | {"topology": PAIR, "duration": 8}
    assert trace_of(scenario, tmp_path / "out")["sender_step"].unique().tolist() == heard


@pytest.mark.parametrize("name", ["radio.k7", "radio.csv"])
@pytest.mark.parametrize(("kind", "loss"), [("bernoulli", 0), ("replay", 0), ("replay", 0.5)])
def test_a_trace_that_is_also_the_topology_counts_once(tmp_path, name, kind, loss):
    header = '{"location": "lab"}\n' * name.endswith("k7") + "datetime,src,dst,channel,pdr\n"
    rows = "2020-01-01 00:00:00,1,2,11,0.8\n2020-01-01 00:00:51,1,2,11,0.4\n"
    (path := tmp_path / name).write_text(header + rows)
    link = simulate(chunks(300, kind=kind, loss=loss) | {"topology": {"kind": "file", "path": path}}).links
    assert link["delivered"][0] == pytest.approx(0.6 * (1 - loss), abs=0.01)
    # The topology has the mean over the trace, and a replay the mean over the run.
    delivery = 0.51 * 0.8 + 0.49 * 0.4 if kind == "replay" else 0.6
    assert link["loss"][0] == pytest.approx(1 - delivery * (1 - loss))


@pytest.mark.parametrize("name", ["monday.csv", "monday.k7"])
def test_a_replay_of_another_day_takes_only_the_links_from_the_topology(tmp_path, name):
    for file, delivery in ((name, 0.5), ("friday.csv", 0.5)):
        header = '{"location": "lab"}\n' * file.endswith("k7") + "datetime,src,dst,channel,pdr\n"
        (tmp_path / file).write_text(f"{header}2020-01-01 00:00:00,1,2,11,{delivery}\n")
    scenario = chunks(300, kind="replay", path=tmp_path / "friday.csv")
    link = simulate(scenario | {"topology": {"kind": "file", "path": tmp_path / name}}).links.iloc[0]
    assert (link["loss"], link["delivered"]) == pytest.approx((0.5, 0.5), abs=0.01)


class BlackoutThatDoesNotSay(dflsim.Channel):
    def arrivals(self, link, chunks):
        return np.full(chunks, link.time < 2)


@pytest.mark.parametrize("replayed", [True, False])
def test_each_chunk_meets_the_channel_of_its_own_time(tmp_path, replayed):
    (path := tmp_path / "t.csv").write_text("time,source,target,delivery\n0,a,b,1\n2,a,b,0\n")
    scenario = chunks(100, kind="replay", path=path) if replayed else chunks(100, kind=BlackoutThatDoesNotSay)
    # The first message is on the air from 1 s to 11 s.
    slow = {"topology": PAIR, "link": {"bandwidth": 1280}, "duration": 11}
    assert simulate(scenario | slow).links["delivered"][0] == 0.1


def test_a_channel_that_reads_the_time_without_saying_so_gets_the_true_one():
    scenario = chunks(3, kind=BlackoutThatDoesNotSay) | {"topology": PAIR, "duration": 10}
    assert simulate(scenario).links["delivered"][0] == 0.1


def test_replay_refuses_a_link_that_was_not_measured(tmp_path):
    (path := tmp_path / "t.csv").write_text("time,source,target,delivery\n0,b,a,1\n")
    with pytest.raises(dflsim.InputError, match="from 'a' to 'b'"):
        simulate({"topology": PAIR, "channel": {"kind": "replay", "path": path}})


@pytest.mark.parametrize("kind", ["bernoulli", "gilbert_elliott", "rayleigh"])
def test_losses_of_the_graph_and_the_channel_act_independently(kind):
    topology = {"kind": "inline", "links": [{"source": "a", "target": "b", "loss": 0.5}]}
    link = simulate(chunks(2000, kind=kind, loss=0.2) | {"topology": topology}).links.iloc[0]
    assert link["loss"] == pytest.approx(0.6)
    assert link["delivered"] == pytest.approx(0.4, abs=0.01)


def test_adding_a_link_leaves_the_others_alone():
    scenario = chunks(50, loss={"uniform": [0.1, 0.9]}) | {"link": {"jitter": 0.5}}
    few, more = (
        simulate(scenario | {"topology": {"kind": "inline", "links": links}}).links.iloc[-1]
        for links in ([[0, 1], [1, 2]], [[0, 1], [1, 0], [1, 2]])
    )
    assert few.drop("weight").tolist() == more.drop("weight").tolist()


class EveryThird(dflsim.Channel):
    def arrivals(self, link, chunks):
        first = link.memory.get("sent", 0)
        link.memory["sent"] = first + chunks
        return np.arange(first, first + chunks) % 3 > 0


class Blackout(dflsim.Channel):
    time_varying = True

    after: float = 0

    def arrivals(self, link, chunks):
        return np.full(chunks, link.time <= self.after)


class Miscounting(dflsim.Channel):
    def arrivals(self, link, chunks):
        return [True]


def test_a_users_channel():
    assert masks({"kind": EveryThird}, 300, 7).ravel().tolist() == [False, True, True] * 700
    links = simulate({"topology": PAIR, "channel": {"kind": Blackout, "after": 25}}).links
    assert links["delivered"][0] == 0.25
    with pytest.raises(dflsim.InputError, match="one for each chunk"):
        simulate({"channel": {"kind": Miscounting}})


def sampled(channel, times):
    losses = build_network(load_scenario({"topology": PAIR, "channel": channel})).losses()[0]
    return unpack([losses.take(len(times), times)], len(times))[0]


def test_bursts_can_last_seconds():
    channel, times = {"kind": "gilbert_elliott", "loss": 0.3, "burst_seconds": 2}, np.arange(0, 20_000, 0.05)
    arrived = sampled(channel, times)
    assert 1 - arrived.mean() == pytest.approx(0.3, abs=0.02)
    assert mean_burst(arrived) * 0.05 == pytest.approx(2, rel=0.06)
    assert np.array_equal(sampled(channel, times[70_000::977]), arrived[70_000::977])


def test_fades_can_last_seconds():
    channel, times = {"kind": "rayleigh", "snr_db": 3, "coherence_seconds": 0.5}, np.arange(0, 5000, 0.125)
    arrived = sampled(channel, times)
    assert arrived.mean() == pytest.approx(math.exp(-(10**-0.3)), abs=0.015)
    assert np.gcd.reduce(np.diff(np.flatnonzero(np.diff(arrived)))) == 4
    assert np.array_equal(sampled(channel, times[7000::97]), arrived[7000::97])


def test_a_length_in_both_chunks_and_seconds_is_refused():
    with pytest.raises(dflsim.InputError, match="not both"):
        load_scenario({"channel": {"kind": "gilbert_elliott", "burst": 3, "burst_seconds": 1}})


@pytest.mark.parametrize(("count", "fec", "parity"), [(8, 0.25, 2), (30, 0.1, 3), (1, 0.1, 1), (8, 1, 8)])
def test_error_correction_has_its_closed_form(count, fec, parity):
    scenario = chunks(count, loss=0.2) | {"topology": {"kind": "complete", "nodes": 5}, "link": {"fec": fec}}
    result, others = simulate(scenario), count + parity - 1
    enough = sum(math.comb(others, k) * 0.8**k * 0.2 ** (others - k) for k in range(count, others + 1))
    assert result.links["delivered"].mean() == pytest.approx(0.8 + 0.2 * enough, abs=0.01)
    assert build_network(load_scenario(scenario)).repaired(count) == pytest.approx(0.8 + 0.2 * enough)
    assert result.summary["bytes_sent"] == 20 * 100 * 16 * (count + parity)
