"""The report's figures as functions, which take a run's or a sweep's result and return a matplotlib Figure.

`where` narrows a sweep, as in `where={"channel.loss": 0.5, "aggregator": ["dflaa", "swift"], "seed": 1}`.
`metric` defaults to the first that is known of accuracy, loss, bias and chunk_aoi. Where the results do not
hold what a plot shows, it raises `NothingToPlot`.

`size` is "column", "page" or a width in inches. `labels` gives printed names to figures, axes, methods and
values, as in `labels={"dflaa": "Ours"}`. The figure's `caption` says what it rests on.
"""

from dflsim.errors import InputError, suggestion
from dflsim.report import comparisons, details, motion, panels
from dflsim.report.curves import curves as _curves
from dflsim.report.names import Labels, NothingToPlot
from dflsim.report.sheet import Plot, Size
from dflsim.report.study import Result, Study, Where
from dflsim.results.sweep import SweepResult

__all__ = [
    "NothingToPlot",
    "against",
    "age_distributions",
    "age_over_time",
    "age_tail",
    "animation",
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
    "sawtooth",
    "tradeoff",
]

CLOCKS = ("time", "round", "bytes_sent", "bytes_delivered", "activations", "airtime", "energy")


def curves(
    result: Result,
    metric: str | None = None,
    x: str = "time",
    *,
    where: Where = None,
    size: Size = None,
    labels: Labels = None,
) -> Plot:
    """Any column of metrics.csv over one that only grows, such as `time`, `round` or `bytes_sent`."""
    if x not in CLOCKS:
        raise InputError(f"x: curves cannot run over '{x}'; {suggestion(x, CLOCKS)}")
    study = Study(result, where, size, labels)
    return _curves(study, metric or study.learning, x)


def final(
    result: Result,
    metric: str | None = None,
    *,
    where: Where = None,
    size: Size = None,
    labels: Labels = None,
) -> Plot:
    """Any figure of the summary, such as `bytes_to_target`, with a row for each method."""
    study = Study(result, where, size, labels)
    return comparisons.final(study, metric or study.headline)


def against(
    result: Result,
    axis: str,
    metric: str | None = None,
    *,
    where: Where = None,
    size: Size = None,
    labels: Labels = None,
) -> Plot:
    """A final figure against an axis. Against one that `select` tunes, the default is what it goes by."""
    tuning = isinstance(result, SweepResult) and axis in result.tuned
    study = Study(result, where, size, labels, all_settings=tuning)
    study.require_axis(axis)
    return comparisons.against(
        study, axis, metric or (study.scores(study.runs)[0] if tuning else study.headline)
    )


def paired(
    result: Result,
    metric: str | None = None,
    reference: str | None = None,
    *,
    where: Where = None,
    size: Size = None,
    labels: Labels = None,
) -> Plot:
    """Each method minus the reference, by default the first method, paired by seed."""
    study = Study(result, where, size, labels)
    return comparisons.paired(study, metric or study.headline, reference)


def bias(result: Result, *, where: Where = None, size: Size = None, labels: Labels = None) -> Plot:
    """Bias beside consensus distance."""
    return comparisons.bias(Study(result, where, size, labels))


def tradeoff(
    result: Result,
    x: str = "bias",
    y: str | None = None,
    *,
    where: Where = None,
    size: Size = None,
    labels: Labels = None,
) -> Plot:
    """One final figure against another, by default accuracy against bias, with a point for each method."""
    study = Study(result, where, size, labels)
    return comparisons.tradeoff(study, x, y or study.learning)


def animation(result: Result, *, where: Where = None) -> motion.Film:
    """Moving nodes and their contacts, as a matplotlib animation."""
    return motion.film(Study(result, where))


def graph(result: Result, *, where: Where = None, size: Size = None, labels: Labels = None) -> Plot:
    """The graph, with links coloured by loss and nodes by influence."""
    return details.graph(Study(result, where, size, labels))


def influence(result: Result, *, where: Where = None, size: Size = None, labels: Labels = None) -> Plot:
    """Each node's influence beside its fair share."""
    return details.per_method(Study(result, where, size, labels), panels.INFLUENCE)


def link_weights(result: Result, *, where: Where = None, size: Size = None, labels: Labels = None) -> Plot:
    """Each link's effective weight against the share of its chunks that arrived."""
    return details.per_method(Study(result, where, size, labels), panels.LINK_WEIGHTS)


def link_estimates(result: Result, *, where: Where = None, size: Size = None, labels: Labels = None) -> Plot:
    """q_hat and the true delivery over time, for a few links."""
    return details.per_method(Study(result, where, size, labels), panels.ESTIMATES)


def age_distributions(
    result: Result, *, where: Where = None, size: Size = None, labels: Labels = None
) -> Plot:
    """The distributions over links of chunk, message and peak AoI."""
    return details.age_distributions(Study(result, where, size, labels))


def age_tail(result: Result, *, where: Where = None, size: Size = None, labels: Labels = None) -> Plot:
    """The share of the time that chunks spend above each age."""
    return details.age_tail(Study(result, where, size, labels))


def sawtooth(result: Result, *, where: Where = None, size: Size = None, labels: Labels = None) -> Plot:
    """One link's age, exactly as it rises and falls."""
    return details.per_method(Study(result, where, size, labels), panels.SAWTOOTH)


def age_over_time(result: Result, *, where: Where = None, size: Size = None, labels: Labels = None) -> Plot:
    """Chunk AoI between evaluations, with its spread over links."""
    return details.per_method(Study(result, where, size, labels), panels.AGES)


def node_accuracy(result: Result, *, where: Where = None, size: Size = None, labels: Labels = None) -> Plot:
    """Each node's final accuracy."""
    return details.per_method(Study(result, where, size, labels), panels.NODE_ACCURACY)


def class_accuracy(result: Result, *, where: Where = None, size: Size = None, labels: Labels = None) -> Plot:
    """Each node's final accuracy on each class."""
    return details.per_method(Study(result, where, size, labels), panels.CLASS_ACCURACY)
