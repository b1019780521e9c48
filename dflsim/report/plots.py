"""The report's figures as functions, which take a run's or a sweep's result and return a matplotlib Figure.

`where` narrows a sweep, as in `where={"channel.loss": 0.5, "aggregator": ["dflaa", "swift"], "seed": 1}`.
`metric` defaults to the first that is known of accuracy, loss, bias and chunk_aoi. Where the results do not
hold what a plot shows, it raises `NothingToPlot`.
"""

from matplotlib.figure import Figure

from dflsim.errors import InputError, suggestion
from dflsim.report import comparisons, details, panels
from dflsim.report.curves import curves as _curves
from dflsim.report.study import Result, Study, Where
from dflsim.report.style import NothingToPlot
from dflsim.results.sweep import SweepResult

__all__ = [
    "NothingToPlot",
    "against",
    "age_distributions",
    "age_over_time",
    "bias",
    "class_accuracy",
    "curves",
    "final",
    "graph",
    "influence",
    "link_estimates",
    "link_weights",
    "node_accuracy",
    "paired",
]

CLOCKS = ("time", "round", "bytes_sent", "bytes_delivered", "activations")


def curves(result: Result, metric: str | None = None, x: str = "time", *, where: Where = None) -> Figure:
    """Any column of metrics.csv over `time`, `round`, `bytes_sent`, `bytes_delivered` or `activations`."""
    if x not in CLOCKS:
        raise InputError(f"x: curves cannot run over '{x}'; {suggestion(x, CLOCKS)}")
    study = Study(result, where)
    return _curves(study, metric or study.learning, x)


def final(result: Result, metric: str | None = None, *, where: Where = None) -> Figure:
    """Any figure of the summary, such as `bytes_to_target`, with a row for each method."""
    study = Study(result, where)
    return comparisons.final(study, metric or study.headline)


def against(result: Result, axis: str, metric: str | None = None, *, where: Where = None) -> Figure:
    """A final figure against an axis. Against one that `select` tunes, the default is what it goes by."""
    tuning = isinstance(result, SweepResult) and axis in result.tuned
    study = Study(result, where, all_settings=tuning)
    if axis not in study.axes:
        raise InputError(
            f"'{axis}' is not an axis; {suggestion(axis, study.axes) if study.axes else 'there is none'}"
        )
    return comparisons.against(
        study, axis, metric or (study.scores(study.runs)[0] if tuning else study.headline)
    )


def paired(
    result: Result, metric: str | None = None, reference: str | None = None, *, where: Where = None
) -> Figure:
    """Each method minus the reference, by default the first method, paired by seed."""
    study = Study(result, where)
    return comparisons.paired(study, metric or study.headline, reference)


def bias(result: Result, *, where: Where = None) -> Figure:
    """Bias beside consensus distance."""
    return comparisons.bias(Study(result, where))


def graph(result: Result, *, where: Where = None) -> Figure:
    """The graph, with links coloured by loss and nodes by influence."""
    return details.graph(Study(result, where))


def influence(result: Result, *, where: Where = None) -> Figure:
    """Each node's influence beside its fair share."""
    return details.per_method(Study(result, where), panels.INFLUENCE)


def link_weights(result: Result, *, where: Where = None) -> Figure:
    """Each link's effective weight against the share of its chunks that arrived."""
    return details.per_method(Study(result, where), panels.LINK_WEIGHTS)


def link_estimates(result: Result, *, where: Where = None) -> Figure:
    """q_hat and the true delivery over time, for a few links."""
    return details.per_method(Study(result, where), panels.ESTIMATES)


def age_distributions(result: Result, *, where: Where = None) -> Figure:
    """The distributions over links of chunk, message and peak AoI."""
    return details.age_distributions(Study(result, where))


def age_over_time(result: Result, *, where: Where = None) -> Figure:
    """Chunk AoI between evaluations, with its spread over links."""
    return details.per_method(Study(result, where), panels.AGES)


def node_accuracy(result: Result, *, where: Where = None) -> Figure:
    """Each node's final accuracy."""
    return details.per_method(Study(result, where), panels.NODE_ACCURACY)


def class_accuracy(result: Result, *, where: Where = None) -> Figure:
    """Each node's final accuracy on each class."""
    return details.per_method(Study(result, where), panels.CLASS_ACCURACY)
