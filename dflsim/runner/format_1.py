"""Migrates a checkpoint of format 1, which numbered its versions and kept a dict of state for each owner."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from torch import Tensor

from dflsim.compute.store import Store
from dflsim.core.functions import LINK_SHARES, Scope, Tensors
from dflsim.core.operations import Program
from dflsim.engine.simulation import Simulation
from dflsim.measure.coordinates import JUMPS, STAMPS
from dflsim.methods.gossip.choco import PUBLIC, PULL, REPLICA, ChocoAgent
from dflsim.methods.gossip.push_sum import RobustAgent
from dflsim.methods.protocol import Agent


def hold_models_as_before(agents: Sequence[Agent]) -> None:
    """Robust Push-Sum added up what a link owed at every message, so the checkpoint has only those sums."""
    for agent in agents:
        for debt in agent.debts.values() if isinstance(agent, RobustAgent) else ():
            debt.most_owed = 1


def migrated(stored: Mapping[str, Tensor], store: Store, program: Program, simulation: Simulation) -> Tensors:
    """The tensors under today's names, once the replay has come to their place."""
    groups: dict[str, dict[str, Tensors]] = {
        "row": defaultdict(dict),
        "packet": defaultdict(dict),
        "state": defaultdict(dict),
    }
    for key in stored:
        if "/" in key:
            section, owner, name = key.split("/", 2)
            groups[section][owner][name or "values"] = stored[key]
    tensors = {f"recorder/{name}": tensor for name, tensor in groups["state"].pop("recorder").items()}

    # The numbers have shifted, but the same versions are in use, and were made in the same order.
    versions = groups["row"] | groups["packet"]
    for number, (name, (_, form)) in zip(
        sorted(versions, key=int), program.live_versions().items(), strict=True
    ):
        if versions[number]["values"].shape != (form.length,):
            raise KeyError(name)
        tensors |= {f"{field}/{name}": tensor for field, tensor in versions[number].items()}

    def row(scope: Scope, name: str, owner: int, like: Tensor) -> Tensor:
        if (key := f"state/{scope}/{name}") not in tensors:
            # The model's counters do not start at zero.
            initial = store.states.get((scope, name))
            tensors[key] = (
                initial.tensor.cpu().clone() if initial else like.new_zeros(store.owners[scope], like.numel())
            )
        return tensors[key][owner]

    graph = simulation.network.graph
    for owner, state in groups["state"].items():
        for name, value in state.items():
            if owner.startswith("ages of link "):
                row("link", STAMPS if name == "stamps" else JUMPS.name, int(owner.split()[-1]), value).copy_(
                    value
                )
            elif owner == "server":
                row("server", name, 0, value).copy_(value)
            elif name == "link shares":
                for link, share in zip(
                    (graph.targets == int(owner)).nonzero()[0].tolist(), value, strict=True
                ):
                    row("link", LINK_SHARES, link, share).copy_(share)
            elif name.startswith("replica over link "):
                link, agent = int(name.split()[-1]), simulation.agents[int(owner)]
                assert isinstance(agent, ChocoAgent)
                if agent.keeps_replicas:
                    row("link", REPLICA, link, value).copy_(value)
                if link in agent.counted:
                    row("node", PULL, int(owner), value).add_(
                        value - state[PUBLIC], alpha=agent.weights[link]
                    )
            else:
                row("node", name, int(owner), value).copy_(value)
    return tensors
