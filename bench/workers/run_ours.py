from typing import Any

import numpy as np
from harness import JOB, SETTINGS, answer, load, measure

import dsurv

X, time, event = np.ascontiguousarray(load("X")), load("time"), load("event")
small = dsurv.simulate.bere_design(random_state=0)  # a first call loads the code, unmeasured


def lasso(n_basis: int, tol: float) -> None:
    def fit(X: Any, y: Any) -> dsurv.LassoPath:
        return dsurv.lasso_path(X, y, baseline=dsurv.PSpline(n_basis, penalty=0), tol=tol)

    fit(small.X, small.y)
    path, cost = measure(lambda: fit(X, dsurv.make_target(time, event)))
    answer(coefs=path.coefs, baselines=path.baselines, **cost)


def boosting(iterations: int, resamples: int) -> None:
    def fit(X: Any, y: Any) -> dsurv.BoostPath:
        rate = 0.4 / np.log(2)
        return dsurv.boost_path(X, y, n_estimators=iterations, cv=resamples, learning_rate=rate)

    fit(small.X, small.y)
    answer(**measure(lambda: fit(X, dsurv.make_target(time, event)))[1])


def regression(**spline: Any) -> None:
    def fit(X: Any, y: Any) -> Any:
        return dsurv.HazardRegression(baseline=dsurv.PSpline(**spline)).fit(X, y).summary()["z"]

    fit(small.X[:, -2:], small.y)
    z, cost = measure(lambda: fit(X, dsurv.make_target(time, event)))
    answer(z=z.to_numpy() if spline else None, **cost)


def frailty(n_basis: int) -> None:
    import pandas as pd

    def fit(frame: Any, y: Any) -> Any:
        model = dsurv.HazardRegression(baseline=dsurv.PSpline(n_basis, penalty=0), frailty="id")
        return model, model.fit(frame, y).summary()

    first = dsurv.simulate.design(
        500, [1], frailty_sd=1, cluster_size=5, cluster_column="id", random_state=0
    )
    fit(first.X, first.y)
    frame = pd.DataFrame(X).add_prefix("x").assign(id=load("cluster").astype(int))
    (model, summary), cost = measure(lambda: fit(frame, dsurv.make_target(time, event)))
    answer(
        coef=model.coef_, std_error=summary["std_error"].to_numpy(), sd=model.frailty_sd_, **cost
    )


def competing() -> None:
    def fit(X: Any, y: Any) -> Any:
        return dsurv.HazardRegression(baseline=dsurv.PerPeriod()).fit(X, y).summary()

    first, cause = (
        dsurv.simulate.design(2000, [[1], [0]], n_causes=2, random_state=0),
        load("cause"),
    )
    fit(first.X, first.y)
    summary, cost = measure(lambda: fit(X, dsurv.make_target(time, event, cause=cause)))
    answer(coef=summary["estimate"].to_numpy(), std_error=summary["std_error"].to_numpy(), **cost)


def aalen(until: float, alpha: float | str, estimator: bool = False) -> None:
    def fit(X: Any, y: Any) -> tuple[Any, Any]:
        if estimator:
            model = dsurv.AalenRidge(alpha=alpha).fit(X, y)
            return model.times_, model.cumulative_coef_
        path = dsurv.aalen_path(X, y, alpha=alpha)
        return path.times, path.cumulative_coefs

    fit(small.X, small.y)
    (times, coefs), cost = measure(lambda: fit(X, dsurv.make_target(time, event)))
    answer(coef=coefs[times <= until][-1] if alpha == 0 else None, **cost)


def estimator(model: str, **settings: Any) -> None:
    fit = dsurv.lasso_path if model == "lasso_path" else getattr(dsurv, model)(**settings).fit
    fit(small.X, small.y)
    answer(**measure(lambda: fit(X, dsurv.make_target(time, event)))[1])


globals()[JOB](**SETTINGS)
