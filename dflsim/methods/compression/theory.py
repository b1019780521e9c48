"""SA-PEF's closed forms (Redie, Arablouei and Werner, arXiv 2601.20738).

`s` is the learning rate times the loss's smoothness times the number of local steps.
"""


def contraction_factor(alpha: float, s: float, ratio: float) -> float:
    """rho = (1 - 1/delta) (2 (1 - alpha)^2 + 24 alpha^2 s^2), where `ratio` is 1/delta: k/d for top-k.

    >>> contraction_factor(alpha=0, s=0.1, ratio=0.25)
    1.5
    """
    return (1 - ratio) * (2 * (1 - alpha) ** 2 + 24 * alpha**2 * s**2)


def optimal_alpha(s: float) -> float:
    """The alpha with the least contraction factor.

    >>> optimal_alpha(0.5)
    0.25
    """
    return 1 / (1 + 12 * s**2)
