"""How firmly each term is selected."""

import pandas as pd
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from dsurv.data.checks import check_count
from dsurv.models.boosting import HazardBoosting
from dsurv.models.stability import Stability
from dsurv.plot.style import COLOURS, PALE, literal, mark, prepare


def stability(result: Stability, *, n_terms: int = 20, ax: Axes | None = None) -> Axes:
    """The highest selection frequencies, against the threshold."""
    ax = _bars(result.frequencies, result.selected, n_terms, ax)
    mark(ax, result.threshold)
    ax.set(xlabel=f"Selection frequency (at most {result.bound:.2g} false expected)", xlim=(0, 1))
    return ax


def importance(model: HazardBoosting, *, n_terms: int = 20, ax: Axes | None = None) -> Axes:
    """The terms with the largest shares of boosting's reduction in loss."""
    if not isinstance(model, HazardBoosting):
        raise TypeError(f"importance needs a HazardBoosting, not {type(model).__name__}.")
    check_is_fitted(model)
    shares = model.importances_[model.importances_ > 0]
    ax = _bars(shares, list(shares.index), n_terms, ax)
    ax.set_xlabel("Share of the covariates' reduction in loss")
    return ax


def _bars(values: pd.Series, marked: list[object], n_terms: int, ax: Axes | None) -> Axes:
    top = values.nlargest(check_count("n_terms", n_terms, 1, 200))
    ax = prepare(ax, height=max(2.5, 1 + 0.2 * len(top)))
    colours = [COLOURS[0] if name in marked else PALE for name in top.index]
    ax.barh(range(len(top)), top, color=colours)
    ax.set_yticks(range(len(top)), [literal(name) for name in top.index])
    ax.set_ylim(max(len(top), 1) - 0.5, -0.5)
    return ax
