"""Digests of the data and the initial weights that a run starts from, wherever they were read."""

from torch import nn

from dflsim.components import plugin_of
from dflsim.config.fingerprints import fingerprint
from dflsim.learning.data import DataShape
from dflsim.learning.datasets import reading_once
from dflsim.learning.datasets.memory import once
from dflsim.learning.flat import build_module
from dflsim.learning.models import FactoryModel, Model
from dflsim.scenario.plain import resolved
from dflsim.scenario.schema import Scenario


def contents(scenario: Scenario, train: bool) -> dict[str, str | None]:
    """Each is "" where the settings decide it, and None where it is not known before a download."""
    server, topology, model = scenario.server, scenario.topology, scenario.model
    nodes = server.clients if server else topology.size()[0] if topology else 0
    with reading_once():
        weights = ""
        if train and _is_built_by_users_code(model):
            shape, plugin = scenario.data.shape(nodes), plugin_of(model)
            question = "weights", plugin, repr(resolved(model)), shape
            weights = once(question, lambda: _given_weights(model, shape))
        return {"data": scenario.data.contents(scenario.seed, nodes), "weights": weights}


def _is_built_by_users_code(model: Model) -> bool:
    if isinstance(model, FactoryModel) and model.kind == "python":
        return not isinstance(model.factory, nn.Module)
    return plugin_of(model) is not None


def _given_weights(model: Model, shape: DataShape) -> str:
    """A digest of the tensors that are not drawn at random, such as pretrained weights.

    Readers such as safetensors' open files unseen by Python. Drawn tensors are left out because their last
    bits differ between machines.
    """

    def tensors(seed: int) -> dict[str, str]:
        module = build_module(model, shape, seed)
        named = [*module.named_parameters(), *module.named_buffers()]
        return {name: fingerprint(tensor.data) for name, tensor in named}

    return fingerprint(sorted(tensors(0).items() & tensors(1).items()))
