"""A run's final models as modules again."""

from pathlib import Path

from torch import nn

from dflsim.errors import InputError
from dflsim.learning.flat import build_module
from dflsim.scenario.loading import load_scenario
from dflsim.scenario.schema import Scenario


def blank_module(source: Scenario | Path, nodes: int) -> nn.Module:
    """The scenario's model, still to be given its trained values."""
    try:
        scenario = source if isinstance(source, Scenario) else load_scenario(source)
        return build_module(scenario.model, scenario.data.shape(nodes), scenario.seed)
    except InputError as error:
        raise InputError(f"the model cannot be built ({error}); give a module to fill, as `into`") from None
