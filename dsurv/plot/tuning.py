"""How the lasso and boosting were tuned."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from sklearn.utils.validation import check_is_fitted

from dsurv.models.boosting import HazardBoosting
from dsurv.models.lasso import HazardLasso
from dsurv.plot.style import COLOURS, GREY, PALE, legend_above, mark, pen, prepare

_POINTS = 400
_LOSS = "Held-out loss per person-period"


def cv_risk(model: HazardBoosting, *, ax: Axes | None = None) -> Axes:
    """Boosting's held-out loss on each resample, their mean, and the stopping point."""
    check_is_fitted(model)
    if getattr(model, "cv_risk_", None) is None:
        raise ValueError("cv_risk needs a HazardBoosting that was fitted with n_estimators='cv'.")
    risks = np.asarray(model.path_.resample_risks)
    shown = _thinned(risks.shape[1] - 1)
    ax = prepare(ax)
    each = ax.plot(shown, risks[:, shown].T, color=PALE, linewidth=0.6)[0]
    mean = ax.plot(shown, risks.mean(axis=0)[shown], color=COLOURS[0], linewidth=2)[0]
    stop = mark(ax, model.n_estimators_)
    ax.set(xlabel="Iteration", ylabel=_LOSS)
    legend_above(ax, [each, mean, stop], ["resamples", "mean", f"stop at {model.n_estimators_:,}"])
    return ax


def path(
    model: HazardLasso | HazardBoosting, *, criterion: bool = True, ax: Axes | None = None
) -> Axes:
    """Standardised coefficients along the path, with the point chosen and the criterion.

    The seven largest in the fitted model are named. The criterion has its own axis on the right.
    The lasso's default, `alpha="auto"`, chooses no point: the dashed line is where its search
    started, so the fitted model may hold other terms than the path does there.
    """
    if not isinstance(model, HazardLasso | HazardBoosting):
        raise TypeError(f"path needs a HazardLasso or a HazardBoosting, not {model!r}.")
    check_is_fitted(model)
    scores = None
    if isinstance(model, HazardLasso):
        if not isinstance(model.alpha, str):
            raise ValueError("A HazardLasso with a fixed alpha has no path. Let it choose alpha.")
        steps, coefs, chosen = model.path_.alphas, model.path_.coefs, model.alpha_
        name = {"cv": _LOSS, "auto": "EBIC"}.get(model.alpha, model.alpha.upper())
        meaning = "start of the search" if model.criterion_ is None else "chosen penalty"
        if model.criterion_ is not None:
            scores = steps, np.where(np.isfinite(model.criterion_), model.criterion_, np.nan)
    else:
        steps, chosen, name = _thinned(model.path_.n_estimators), model.n_estimators_, _LOSS
        coefs = np.array([model.path_.at(step)[0] for step in steps.tolist()])
        meaning = f"stop at {chosen:,}"
        if model.cv_risk_ is not None:
            searched = _thinned(len(model.cv_risk_) - 1)
            scores = searched, model.cv_risk_[searched]
    coefs = (coefs * model.path_.scales).reshape(len(coefs), -1)
    sizes = np.abs(model.coef_ * model.path_.scales).ravel()
    named = [j for j in np.argsort(-sizes)[: len(COLOURS)] if sizes[j]]
    others = np.setdiff1d(np.flatnonzero(coefs.any(axis=0)), named)
    ax = prepare(ax)
    lines = [np.column_stack([steps, coefs[:, j]]) for j in others]
    ax.add_collection(LineCollection(lines, colors=PALE, linewidths=0.7))
    handles = [ax.plot(steps, coefs[:, j], **pen(number))[0] for number, j in enumerate(named)]
    labels = list(model.fit_.index()[named])
    ax.axhline(0, color="black", linewidth=0.6)
    handles.append(mark(ax, chosen))
    labels.append(meaning)
    ax.set(xlabel="Iteration", ylabel="Standardised coefficient")
    if isinstance(model, HazardLasso):
        limits = steps[0] * 1.05, steps[-1] / 1.05
        ax.set(xlabel="Penalty \N{GREEK SMALL LETTER ALPHA}", xscale="log", xlim=limits)
    if criterion and scores is not None:
        right = ax.twinx()
        right.spines["top"].set_visible(False)
        handles += right.plot(*scores, color=GREY, linestyle="dotted")
        labels.append("criterion")
        right.set_ylabel(name)
    legend_above(ax, handles, labels)
    return ax


def _thinned(last: int) -> np.ndarray:
    """Iterations to draw, closer together at the start."""
    return np.unique(np.rint(np.linspace(0, 1, _POINTS) ** 2 * last).astype(np.intp))
