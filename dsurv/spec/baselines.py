"""The baselines that a user can ask for."""

from dataclasses import dataclass

from dsurv.data.checks import check_count, check_number

MAX_BASIS = 500


@dataclass(frozen=True)
class PSpline:
    """A smooth baseline: B-splines on equally spaced knots, with a difference penalty.

    Parameters
    ----------
    n_basis : int, optional
        The number of B-splines: if not given, 10 for the lasso and 24 for boosting. Regression
        takes one for every two periods, but from 10 to 40.
    degree : int
        3 is cubic.
    order : int
        The order of the differences. A huge penalty leaves a polynomial of degree `order - 1`.
    penalty : float, optional
        The weight of the summed squared differences: against the log-likelihood,
        or against the residual sum of squares in boosting's time learner.
    df : float, optional
        Sets the penalty from the degrees of freedom tr(2S - S'S) instead. With neither,
        regression chooses it by REML, the lasso takes `penalty=15` and boosting `df=4`.
    """

    n_basis: int | None = None
    degree: int = 3
    order: int = 2
    penalty: float | None = None
    df: float | None = None

    def __post_init__(self) -> None:
        check_count("degree", self.degree, 0, 7)
        check_count("order", self.order, 1, 5)
        if self.n_basis is not None:
            check_count("n_basis", self.n_basis, self.degree + 1, MAX_BASIS)
        if self.penalty is not None:
            check_number("penalty", self.penalty)
        if self.df is not None:
            check_number("df", self.df, self.order)
            if self.penalty is not None:
                raise ValueError("PSpline takes penalty or df, not both: each sets the other.")


@dataclass(frozen=True)
class PerPeriod:
    """One intercept per period.

    Parameters
    ----------
    penalty : float
        A ridge on the intercepts, taken at the covariates' means. Without it, the lasso gives
        a period with no event hazard 0, and one that nobody survives hazard 1.
    """

    penalty: float = 0.0

    def __post_init__(self) -> None:
        check_number("penalty", self.penalty)


Baseline = PSpline | PerPeriod


def check_baseline(baseline: object) -> Baseline | None:
    if not isinstance(baseline, Baseline | None):
        raise TypeError(f"baseline must be dsurv.PSpline() or dsurv.PerPeriod(), not {baseline!r}.")
    return baseline
