"""Traces of contacts and of movements, in each form that is read."""

import gzip
import json
import re

import numpy as np
import pytest
from test_mobility import assert_contacts_are_the_sampled_ones

from dflsim.cli.graphs import show_topology
from dflsim.errors import InputError, ScenarioWarning
from dflsim.network.topologies import Topology

pytestmark = pytest.mark.filterwarnings("error::dflsim.errors.ScenarioWarning")


@pytest.fixture
def saved(tmp_path):
    def save(text, name="trace.txt"):
        (path := tmp_path / name).write_bytes(
            gzip.compress(text.encode()) if ".gz" in name else text.encode()
        )
        return path

    return save


def met(path, duration=100, **keys):
    return Topology.model_validate({"kind": "contacts", "path": path, **keys}).build_for(0, duration)


def moved(path, duration=10, reach=10, **keys):
    topology = {"kind": "mobile", "range": reach, "mobility": {"path": path, **keys}}
    return Topology.model_validate(topology).build_for(0, duration)


def spells(graph):
    """Of each pair, once."""
    assert graph.symmetric
    return {
        (graph.names[one], graph.names[other]): graph.contacts.spells(link).round(6).tolist()
        for link, (one, other) in enumerate(zip(graph.sources, graph.targets, strict=True))
        if one < other
    }


SAME_CONTACTS = {
    "intervals": "source,target,start,end\n1,2,0,40\n3,2,20,40\n2,1,80,100\n",
    "overlapping": "source,target,start,end\n2,1,80,100\n1,2,0,30\n2,1,10,40\n3,2,20,40\n",
    "durations": "Seen\n\nID1;ID2;Begin (ms);Duration (s)\n1;2;0;40,0\n3;2;20000;20\n2;1;80000;20\n",
    "dates": "source,target,start,end\n1,2,2024-03-01 09:00:00,2024-03-01 09:00:40\n"
    "3,2,2024-03-01 09:00:20,2024-03-01 09:00:40\n2,1,2024-03-01 09:01:20,2024-03-01 09:01:40\n",
    "tij": "20\t1\t2\n40\t1\t2\n40\t2\t3\n100\t1\t2\n",
    "tij with classes": "20 1 2 MP MP\n40 1 2 MP MP\n40 2 3 MP PC\n100 1 2 MP MP\n",
    "tij with a header": "t,i,j\n100,1,2\n20,1,2\n40,1,2\n40,2,3\n",
    "one": "0 CONN 1 2 up\n20.0 CONN 3 2 up\n40 CONN 2 1 down\n40 CONN 3 2 down\n80 CONN 1 2 up\n"
    "100 CONN 1 2 down\n",
}


@pytest.mark.parametrize("form", SAME_CONTACTS)
@pytest.mark.parametrize("name", ["met.txt", "met.txt.gz"])
def test_every_form_of_the_same_contacts(saved, form, name):
    graph = met(saved(SAME_CONTACTS[form], name))
    assert spells(graph) == {("1", "2"): [[0, 40], [80, 100]], ("2", "3"): [[20, 40]]}


def test_contacts_keep_the_times_of_the_file_and_a_pair_outside_the_run_is_no_link(saved):
    path = saved("source,target,start,end\na,b,1000,1010\nb,c,1030,1200\n")
    assert spells(met(path, 20, start=995)) == {("a", "b"): [[5, 15]]}
    assert spells(met(path, 50, start="first")) == {("a", "b"): [[0, 10]], ("b", "c"): [[30, 200]]}
    with pytest.raises(InputError, match=r"from 1000 to 1200 s, which misses the run's 0 to 100 s"):
        met(path)
    with pytest.warns(ScenarioWarning, match="ends after 200 of the run's 500 s"):
        met(path, 500, start="first")


def test_a_connection_holds_while_any_interface_is_up_and_for_ever_if_never_closed(saved):
    events = (
        "1 CONN a b up bt\n2 CONN a b up wifi\n3 CONN a b down bt\n5 CONN a b down wifi\n7 CONN a c up bt\n"
    )
    found = spells(met(saved(events)))
    assert found["a", "b"] == [[1, 5]]
    assert found["a", "c"][0][0] == 7 < 100 < found["a", "c"][0][1]


def test_sightings_of_another_interval_touch(saved):
    path = saved("time,source,target\n0.2,a,b\n0.3,a,b\n0.7,a,b\n")
    assert spells(met(path, 0.7, interval=0.1)) == {("a", "b"): [[0.1, 0.3], [0.6, 0.7]]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 2 10 20\n2 3 15 40\n", "set topology.format"),
        ("source,target,start,end\na,b,50,10\n", "line 2: the contact ends before it starts"),
        ("source,target,start,end,duration\na,b,5,10,7\n", "do not add up"),
        ("source,target,start,end,rssi\na,b,5,10,-70\n", "column 'rssi' is unclear"),
        ("source,target,start,end\na,b,1700000000000,1700000005000\n", "a smaller unit since 1970"),
        ("time,source,target\n5,a,b\n8,a,b\n", "set topology.interval"),
        ("1 CONN a b up\n2 CONN a b gone\n", "line 2: a connection goes up or down"),
    ],
)
def test_unclear_contacts_are_refused(saved, text, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        met(saved(text))


SAME_MOVEMENTS = {
    "table": "time,node,x,y\n0,0,0,0\n0,1,30,6\n10,1,-20,6\n10,0,0,0\n",
    "units": "ID;t (ms);X (km);Y (km);speed\n1;10000;-0,02;0,006;5\n"
    "0;0;0;0;0\n1;0;0,03;0,006;5\n0;10000;0;0;0\n",
    "ns-2": "# two nodes\n$node_(0) set X_ 0\n$node_(0) set Y_ 0\n$node_(1) set X_ 30\n$node_(1) set Y_ 6\n"
    '$god_ set-dist 0 1 2\n$ns_ at 0.0 "$node_(1) setdest -20 6 5"\n',
    "sumo": '<fcd-export><timestep time="0"><vehicle id="0" x="0" y="0"/><vehicle id="1" x="30" y="6"/>'
    '</timestep><timestep time="10"><vehicle id="0" x="0" y="0"/><vehicle id="1" x="-20" y="6" speed="5"/>'
    "</timestep></fcd-export>",
}


@pytest.mark.parametrize("form", SAME_MOVEMENTS)
def test_every_form_of_the_same_movements(saved, form):
    # Node 1 passes 6 m from node 0 at 5 m/s, and so is within 10 m along 16 m of its way.
    graph = moved(saved(SAME_MOVEMENTS[form]))
    assert spells(graph) == {("0", "1"): [[4.4, 7.6]]}
    assert graph.positions.tolist() == [[0, 0], [30, 6]]


def test_an_ns2_command_takes_over_in_mid_leg_and_a_node_rests_on_arriving(saved):
    moves = '$ns_ at 2 "$node_(0) setdest 100 0 2"\n$ns_ at 7 "$node_(0) setdest 10 4 1"\n'
    motion = moved(saved(f"$node_(0) set X_ 0\n$node_(0) set Y_ 0\n{moves}")).motion
    assert motion.positions(0, [1, 4, 7, 9, 500]).tolist() == [[0, 0], [4, 0], [10, 0], [10, 2], [10, 4]]


def test_a_vehicle_is_there_only_while_its_trace_lasts(saved):
    path = saved("time,node,x,y\n0,car,0,0\n10,car,0,0\n3,bus,1,1\n4.5,bus,2,2\n")
    assert spells(moved(path)) == {("car", "bus"): [[3, 4.5]]}


@pytest.mark.parametrize("seed", range(3))
def test_contacts_of_a_ragged_trace_in_space_are_the_sampled_ones(saved, seed):
    rng = np.random.default_rng(seed)
    rows = np.column_stack([rng.uniform(0, 60, 90), rng.permutation(90) % 9, rng.uniform(0, 50, (90, 3))])
    path = saved("time,node,x,y,z\n" + "".join("{},{:.0f},{},{},{}\n".format(*row) for row in rows))
    assert_contacts_are_the_sampled_ones(moved(path, 50, 20), 20, np.linspace(0, 50, 5001))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,node,x,y\n0,a,0,0\n0,a,5,5\n", "node a is elsewhere at the same time"),
        ("time,node,lat,lon\n0,a,46.1,11.1\n", "latitude and longitude"),
        ('$ns_ at 1 "$node_(0) setdest 1 2 3"\n', "node 0 has no first position"),
        ("$node_(0) set X_ 1\n$node_(0) fly\n", "line 2: `$node_(0) fly` is no movement"),
        ('<fcd-export><timestep time="0"><vehicle id="a" x="1" y="2"/>', "not whole, valid XML"),
        (SAME_MOVEMENTS["sumo"].replace("-20", "30.0001"), "x and y are degrees"),
    ],
)
def test_unclear_movements_are_refused(saved, text, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        moved(saved(text))


def test_a_trace_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr("dflsim.network.files.timed.MAX_TRACE_LINES", 5)
    for read, header in ((met, "source,target,start,end"), (moved, "time,node,x,y")):
        with pytest.raises(InputError, match="more than the limit of 5 lines"):
            read(saved(header + "\n1,2,3,4" * 6))


def test_the_topology_command_describes_a_trace_by_its_path_alone(saved, capsys):
    def described(text, *sets):
        show_topology(str(saved(text)), list(sets), True, None)
        return json.loads(capsys.readouterr().out)

    figures = described(SAME_CONTACTS["tij"])
    assert (figures["nodes"], figures["contacts"], figures["duration"]) == (3, 3, 100)
    assert figures["seconds_between_contacts"]["mean"] == 40
    assert described(SAME_MOVEMENTS["sumo"])["waypoints"] == 4
    figures = described(SAME_MOVEMENTS["table"], "topology.range=10")
    assert figures["contact_seconds"]["mean"] == pytest.approx(3.2)
