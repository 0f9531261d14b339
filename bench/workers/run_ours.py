from functools import partial
from typing import Any

import numpy as np
from harness import JOB, SETTINGS, answer, has, load, measure, time_value

import dsurv

X, time, event = load("X"), load("time"), load("event")
X = np.ascontiguousarray(X) if isinstance(X, np.ndarray) else X
fields = {name: load(name) for name in ("entry", "subject", "cause") if has(name)}
small = dsurv.simulate.bere_design(random_state=0)  # a first call loads the code, unmeasured


def target() -> np.ndarray:
    return dsurv.make_target(time, event, **fields)


def frame(values: Any = X) -> Any:
    import pandas as pd

    return pd.DataFrame(values).add_prefix("x")


def free_spline(n_basis: int = 8) -> dsurv.PSpline:
    """The peers cannot penalise the baseline's roughness, so nobody does."""
    return dsurv.PSpline(n_basis, penalty=0)


def lasso(n_basis: int, tol: float, link: str, group_size: int) -> None:
    options = {"baseline": free_spline(n_basis), "tol": tol, "link": link}
    dsurv.lasso_path(small.X, small.y, **options)
    groups = np.arange(X.shape[1]) // group_size if group_size > 1 else None
    path, cost = measure(lambda: dsurv.lasso_path(X, target(), groups=groups, **options))
    answer(coefs=path.coefs, baselines=path.baselines, **cost)


def cross_validation(n_basis: int) -> None:
    fold, alphas = load("fold"), load("alphas")
    model = dsurv.HazardLasso(
        alpha="cv",
        refit=False,
        baseline=free_spline(n_basis),
        alpha_min_ratio=alphas[-1] / alphas[0],
        cv=[(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)],
    )
    time_value(lambda: model.fit(X, target()), lambda fit: np.abs(alphas - fit.alpha_).argmin())


def deviance(link: str = "logit", formula: str | None = None) -> None:
    data = frame().astype({"x0": "category"}) if formula else X
    model = dsurv.HazardRegression(formula=formula, link=link, baseline=free_spline())
    time_value(lambda: model.fit(data, target()).summary(), lambda _: model.deviance_)


def hazards(model: str, **settings: Any) -> None:
    """With a spline in time, as the peers have."""
    data, estimator = frame(), getattr(dsurv, model)(baseline=dsurv.PSpline(), **settings)
    cells = load("row").astype(int), load("period").astype(int)
    time_value(lambda: estimator.fit(data, target()), lambda fit: fit.predict_hazard(data)[cells])


def prediction() -> None:
    model = dsurv.HazardRegression(baseline=free_spline()).fit(X, target())
    time_value(lambda: model.predict_survival(X))


# As scikit-survival does, the metrics get their structured outcome ready-made.
def concordance(method: str) -> None:
    y, risk = target(), load("risk")
    time_value(lambda: dsurv.metrics.concordance_index(y, risk, method=method))


def auc() -> None:
    y, risk, times = target(), load("risk"), load("times")
    time_value(lambda: dsurv.metrics.auc(y, risk, times))


def brier() -> None:
    y, survival, times = target(), np.ascontiguousarray(load("survival")), load("times")
    time_value(lambda: dsurv.metrics.brier_score(y, survival, times))


def life_table() -> None:
    y = target()
    # The peers list only the periods in which someone leaves.
    time_value(lambda: dsurv.life_table(y), lambda table: table["survival"][np.unique(time)])


def boosting(iterations: int, resamples: int) -> None:
    def fit(X: Any, y: Any) -> dsurv.BoostPath:
        as_mboost = {"baseline": dsurv.PSpline(n_basis=24, df=4), "learning_rate": 0.4 / np.log(2)}
        return dsurv.boost_path(X, y, n_estimators=iterations, cv=resamples, **as_mboost)

    fit(small.X, small.y)
    answer(**measure(lambda: fit(X, target()))[1])


def regression(**spline: Any) -> None:
    def fit(X: Any, y: Any) -> Any:
        return dsurv.HazardRegression(baseline=dsurv.PSpline(**spline)).fit(X, y).summary()["z"]

    fit(small.X[:, -2:], small.y)
    z, cost = measure(lambda: fit(X, target()))
    answer(z=z.to_numpy() if spline else None, **cost)


def frailty(n_basis: int) -> None:
    def fit(data: Any, y: Any) -> Any:
        model = dsurv.HazardRegression(baseline=free_spline(n_basis), frailty="id")
        return model, model.fit(data, y).summary()

    first = dsurv.simulate.design(
        500, [1], frailty_sd=1, cluster_size=5, cluster_column="id", random_state=0
    )
    fit(first.X, first.y)
    data = frame().assign(id=load("cluster").astype(int))
    (model, summary), cost = measure(lambda: fit(data, target()))
    answer(
        coef=model.coef_, std_error=summary["std_error"].to_numpy(), sd=model.frailty_sd_, **cost
    )


def competing() -> None:
    def fit(X: Any, y: Any) -> Any:
        return dsurv.HazardRegression(baseline=dsurv.PerPeriod()).fit(X, y).summary()

    first = dsurv.simulate.design(2000, [[1], [0]], n_causes=2, random_state=0)
    fit(first.X, first.y)
    summary, cost = measure(lambda: fit(X, target()))
    answer(coef=summary["estimate"].to_numpy(), std_error=summary["std_error"].to_numpy(), **cost)


def aalen(until: float, alpha: float | str, estimator: bool = False) -> None:
    def fit(X: Any, y: Any) -> tuple[Any, Any]:
        if estimator:
            model = dsurv.AalenRidge(alpha=alpha).fit(X, y)
            return model.times_, model.cumulative_coef_
        path = dsurv.aalen_path(X, y, alpha=alpha)
        return path.times, path.cumulative_coefs

    fit(small.X, small.y)
    (times, coefs), cost = measure(lambda: fit(X, target()))
    answer(coef=coefs[times <= until][-1] if alpha == 0 else None, **cost)


def estimators(calls: list[tuple[str, dict[str, Any]]]) -> None:
    """Several calls in one process, as a large X is slow to load."""

    def cost(name: str, settings: dict[str, Any]) -> dict[str, float]:
        call, data, first = getattr(dsurv, name), X, small.X
        if "baseline" in settings:
            settings["baseline"] = getattr(dsurv, settings["baseline"])()
        if "formula" in settings:
            data, first = frame(), frame(small.X[:, -2:])
        elif name == "HazardRegression":  # its few subjects cannot bear all the columns
            first = small.X[:, -2:]
        fit = call(**settings).fit if isinstance(call, type) else partial(call, **settings)
        fit(first, small.y)
        return measure(lambda: fit(data, target()))[1]

    answer(costs=[cost(*call) for call in calls])


globals()[JOB](**SETTINGS)
