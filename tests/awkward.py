"""Seeded awkward problems, each of which must give a valid fit or a clear error.

`python tests/awkward.py 10000` prints a tally of that many. `make_case(seed)` repeats one.
"""

import argparse
import dis
import multiprocessing
import re
import sys
import traceback
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import oracle
import pandas as pd
from scipy import sparse, special

import dsurv
from dsurv import AalenRidge, HazardBoosting, HazardLasso, HazardRegression, PerPeriod, PSpline

PATIENCE = 60  # seconds, after which a case has hung

BASELINES = [
    *[None] * 4,
    *[PerPeriod()] * 3,
    PerPeriod(0.1),
    PSpline(n_basis=5, penalty=0),
    PSpline(n_basis=30, order=3, penalty=1e9),
    PSpline(n_basis=4, degree=1, order=1),
    PSpline(df=3),
]
FORMULAS = ["x0 + kind", "x0 * kind", "bs(x0, df=4) + I(x0**2)"]
CURVES = [
    "s(x0)",
    "s(x0, df=3) + C(kind)",
    "tv(x0)",
    "tv(kind, n_basis=4) + s(x0, penalty=1)",
]
COLUMNS = {
    "normal": lambda rng, x, event: rng.normal(size=len(x)),
    "constant": lambda rng, x, event: np.full(len(x), pick(rng, 0, 0.1, -1e6)),
    "duplicate": lambda rng, x, event: x,
    "collinear": lambda rng, x, event: x + pick(rng, 1e-3, 1e-6, 1e-12) * rng.normal(size=len(x)),
    "separating": lambda rng, x, event: event + pick(rng, 0, 0.1) * rng.normal(size=len(x)),
    "one-sided": lambda rng, x, event: event & (rng.random(len(x)) < 0.5),
    "binary": lambda rng, x, event: rng.random(len(x)) < 0.5,
    "rare": lambda rng, x, event: np.arange(len(x)) == rng.integers(len(x)),
    "heavy": lambda rng, x, event: rng.standard_cauchy(len(x)) ** 3,
    "scaled": lambda rng, x, event: rng.normal(size=len(x)) * 10.0 ** pick(rng, -100, -8, 8, 100),
    "shifted": lambda rng, x, event: rng.normal(size=len(x)) + 1e6,
}


class Case(NamedTuple):
    model: Any
    X: Any
    y: np.ndarray
    weight: np.ndarray | None
    matrix: np.ndarray  # the numeric columns of X


class Verdict(NamedTuple):
    kind: str  # "valid", "optimal" (valid, and checked to be), "warned", "refused" or "failed"
    reason: str = ""


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def make_case(seed):
    rng = np.random.default_rng(seed)
    estimator = pick(rng, HazardRegression, HazardLasso, HazardLasso, HazardBoosting, AalenRidge)
    is_discrete = estimator is not AalenRidge
    extra = pick(rng, *[None] * 5, "cluster", *["causes", "causes", "frailty"] * is_discrete)
    n = pick(rng, 1, 2, 3, 5, 10, 10, 20, 20, 40, 40, 80)
    p = pick(rng, 0, 1, 1, 2, 2, 3, 5, 8, min(2 * n, 50))
    risk = rng.normal(size=n)
    y, subject = make_outcome(rng, risk, is_discrete, extra == "causes")
    matrix = make_columns(rng, risk[subject], y["event"], p)
    model = estimator(**make_settings(rng, estimator, p, extra == "causes"))
    X = pick(rng, *[np.asarray] * 3, np.asfortranarray, sparse.csr_array, sparse.csc_matrix)(matrix)
    has_formula = p and rng.random() < 0.2
    if has_formula or extra in ("cluster", "frailty"):
        X = pd.DataFrame(matrix, columns=[f"x{j}" for j in range(p)])
    if has_formula:
        X["kind"] = pd.Categorical(rng.choice(list("abc"), len(y), p=[0.7, 0.25, 0.05]))
        by_term = {"groups", "penalty_factor"} & set(model.get_params())
        model.set_params(formula=pick(rng, *FORMULAS, *CURVES * is_discrete))
        model.set_params(**dict.fromkeys(by_term))
    if extra in ("cluster", "frailty"):
        X["site"] = subject // pick(rng, 1, 2, 5)
        model.set_params(**{extra: "site"})
    if extra == "frailty":
        model.set_params(frailty_sd=pick(rng, None, None, 0.0, 1.0, 4.0))
        model.set_params(frailty_at=pick(rng, "auto", "origin", "entry"))
    model.set_params(weight_type=pick(rng, "auto", "frequency", "frequency", "sampling"))
    return Case(model, X, y, make_weights(rng, len(y)), matrix)


def make_outcome(rng, risk, is_discrete, has_causes):
    """y, and the subject of each of its rows."""
    n, last = len(risk), pick(rng, 1, 2, 3, 6, 6, 12, 30)
    waits = rng.exponential(size=n) * np.exp(-pick(rng, 0, 1, 5) * risk)
    time = np.clip(np.ceil(waits * last / 2), 1, last) * pick(rng, 1, 1, 1, 3)  # 3 leaves holes
    event = rng.random(n) < pick(rng, 0.0, 0.1, 0.5, 0.5, 0.8, 1.0)
    event[rng.integers(n)] |= rng.random() < 0.97
    entry = rng.integers(0, time) * (rng.random(n) < pick(rng, 0, 0, 0.5, 1))
    subject, spells = np.arange(n), pick(rng, "single", "single", "split", "recurrent")
    if spells != "single":
        cut = rng.integers(entry, time)
        early = np.flatnonzero(cut > entry)
        recurs = (rng.random(len(early)) < 0.5) & (spells == "recurrent")
        subject, event = np.append(subject, early), np.append(event, recurs)
        time, entry = np.append(time, cut[early]), np.append(cut, entry[early])
    if not is_discrete:
        unit = pick(rng, 1, 1e-6, 1e9) * (1 + pick(rng, 0, 1e-14, 0.5) * rng.random(n))[subject]
        time, entry = time * unit, entry * unit
    shares = pick(rng, [0.5, 0.5], [0.8, 0.15, 0.05])
    y = dsurv.make_target(
        time,
        event,
        entry=entry,
        subject=None if spells == "single" else subject,
        cause=rng.choice(len(shares), len(time), p=shares) if has_causes else None,
    )
    return y, subject


def make_columns(rng, risk, event, p):
    columns, awkward_share = [risk], pick(rng, 0, 0.3, 1)
    for _ in range(p):
        kind = pick(rng, *COLUMNS) if rng.random() < awkward_share else "normal"
        columns.append(COLUMNS[kind](rng, pick(rng, *columns), event))
    return np.column_stack(columns)[:, rng.permutation(p + 1)[:p]]


def make_weights(rng, n):
    return pick(
        rng,
        *[None] * 6,
        rng.integers(0, 4, n),
        rng.uniform(0.2, 3, n),
        np.full(n, pick(rng, 1e-12, 1e-3, 1e4, 1e12)),
        10 ** rng.uniform(-6, 6, n),
    )


def make_settings(rng, estimator, p, has_causes):
    if estimator is AalenRidge:
        return {
            "alpha": pick(rng, "lcurve", "gcv", "cv", 0, 1e-8, 1.0),
            "standardize": rng.random() < 0.7,
            "cv": 3,
        }
    settings = {
        "link": "logit" if has_causes else pick(rng, *oracle.LINKS),
        "baseline": pick(rng, *BASELINES),
    }
    if estimator is HazardRegression:
        return settings | {"prior_scale": pick(rng, None, None, 2.5, 100.0)}
    settings |= {
        "groups": pick(rng, None, None, None, np.arange(p) // 3),
        "across_causes": has_causes and rng.random() < 0.5,
        "refit": rng.random() < 0.5,
        "cv": 3,
    }
    if estimator is HazardBoosting:
        return settings | {
            "n_estimators": pick(rng, "cv", "cv", "probe", 0, 50),
            "learning_rate": pick(rng, None, None, None, 0.5, 100.0),
            "deselect": pick(rng, 0.0, 0.0, 0.05),
            "max_estimators": 3000,
        }
    factors = rng.choice([0, 0.5, 1, 1, 1, np.inf], p) if settings["groups"] is None else None
    return settings | {
        "alpha": pick(rng, "auto", "auto", "ebic", "bic", "aic", "cv", 0.1, 0.01, 1e-4, 0),
        "penalty": pick(rng, *["lasso"] * 4, "adaptive", "mcp"),
        "l1_ratio": pick(rng, *[1.0] * 4, 0.5, 0.0),
        "penalty_factor": pick(rng, None, None, None, factors),
        "standardize": rng.random() < 0.85,
        "n_alphas": 20,
    }


def is_clear(error):
    """Whether dsurv's own checks raised it, rather than a library that dsurv called."""
    place = error.__traceback__
    while place.tb_next is not None:
        place = place.tb_next
    code = place.tb_frame.f_code
    return (
        type(error) in (ValueError, TypeError)
        and Path(code.co_filename).is_relative_to(Path(dsurv.__file__).parent)
        and dis.opname[code.co_code[place.tb_lasti]] == "RAISE_VARARGS"  # not in compiled code
    )


def judge(seed):
    case = make_case(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", dsurv.ConvergenceWarning)
        try:
            case.model.fit(case.X, case.y, case.weight)
        except Exception as error:
            return Verdict("refused", gist(error)) if is_clear(error) else failure(error)
        try:
            check_predictions(case)
            excess = optimality_excess(case)
            assert caught or excess is None or excess <= 1, "not optimal, and no warning"
        except Exception as error:
            return failure(error)
    if caught:
        found = "not checked" if excess is None else "optimal" if excess <= 1 else "not optimal"
        return Verdict("warned", f"{gist(caught[0].message)} ({found})")
    return Verdict("valid" if excess is None else "optimal")


def gist(error):
    """The start of a message, without what differs from case to case."""
    text = re.sub(r"Column .* of X(, for cause .*?,(?= [a-z]))?", "A column", str(error))
    return re.sub(r"\d[\d,.e+-]*", "#", text.strip().split("\n")[0])[:70]


def failure(error):
    with warnings.catch_warnings(action="ignore"):  # linecache frowns on a child's main module
        frames = traceback.extract_tb(error.__traceback__)
    root = Path(dsurv.__file__).parent
    place = ([own for own in frames if Path(own.filename).is_relative_to(root)] or frames)[-1]
    where = f"{Path(place.filename).name}:{place.lineno}"
    return Verdict("failed", f"{type(error).__name__} at {where}: {gist(error)}")


def check_predictions(case):
    model, X = case.model, case.X
    if case.weight is not None:  # a row without weight may hold a level that the fit never saw
        X = X[case.weight > 0]
    assert np.isfinite(model.coef_).all(), "a coefficient is not finite"
    assert np.isfinite(model.summary()["estimate"]).all(), "the summary is not finite"
    assert np.isfinite(model.predict(X)).all(), "a risk is not finite"
    survival, hazard = model.predict_survival(X), model.predict_hazard(X)
    for chances in (survival, hazard):
        assert ((chances >= 0) & (chances <= 1)).all(), "a probability is outside [0, 1]"
    assert (np.diff(survival) <= 0).all(), "survival rises"
    escapes = 1 - (hazard.sum(axis=1) if hazard.ndim == 3 else hazard)
    assert np.allclose(escapes.cumprod(axis=1), survival, 0, 1e-6), "hazards and survival differ"
    if hazard.ndim == 3:
        incidence = model.predict_cumulative_incidence(X)
        assert (np.diff(incidence, prepend=0) >= 0).all(), "an incidence falls"
        assert np.allclose(incidence.sum(axis=1), 1 - survival, 0, 1e-6), "incidences do not sum"
    if isinstance(model, HazardRegression):
        table = model.summary()
        assert not (table["lower"] > table["upper"]).any(), "an interval is upside down"
        assert not (model.wald_tests()["p_value"] > 1).any(), "a p-value is above 1"
        assert len(model.baseline_band()) == model.baseline_.size, "the band lacks a period"
    if isinstance(model, HazardBoosting) and model.frailty is None and model.baseline is not None:
        losses = model.path_.train_risk
        assert (np.diff(losses) <= 1e-9 * losses[0]).all(), "boosting raised the loss"


def optimality_excess(case):
    """The worst slope on the expanded table over what is allowed; None where that is not cheap."""
    model = case.model
    if model.formula is not None or getattr(model, "frailty", None) is not None:
        return None
    if model.weight_type_ == "sampling":
        own = case.weight[case.y["event"]]
        case = case._replace(weight=case.weight * own.sum() / np.sum(own**2))
    if isinstance(model, AalenRidge):
        return None if model.standardize else aalen_excess(case)
    table = oracle.expand(case.matrix, case.y, case.weight)
    if isinstance(model, HazardRegression):
        ridge = (model.prior_scale or np.inf) ** -2 / table.n_cells
        return worst_slope(case, table, model.coef_, model.baseline_, 0, ridge) / 1e-6
    if isinstance(model, HazardLasso) and model.penalty == "lasso" and model.standardize:
        path = model.path_
        at = np.argmin(np.abs(path.alphas - model.alpha_))
        l1, l2 = model.alpha_ * model.l1_ratio, model.alpha_ * (1 - model.l1_ratio)
        slope = worst_slope(case, table, path.coefs[at], path.baselines[at], l1, l2)
        return slope / (1e-3 * model.alpha_ + 1e-6)
    return None


def cell_slopes(case, table, coef, baseline):
    """(causes, cells): the derivative of the mean loss in each predictor."""
    eta = baseline[:, table.period] + coef @ table.X.T
    if len(eta) == 1:
        with np.errstate(all="ignore"):  # the oracle works out both outcomes of every cell
            slopes = oracle.loss_and_gradient(case.model.link, eta, table.event)[1]
    else:
        happened = table.event & (case.y["cause"][table.row] == case.model.causes_[:, None])
        slopes = special.softmax(np.vstack([eta, np.zeros(len(table.row))]), axis=0)[:-1] - happened
    return slopes * table.weight / table.n_cells


def worst_slope(case, table, coef, baseline, l1, l2):
    model, settings, p = case.model, case.model.get_params(), case.matrix.shape[1]
    coef = np.atleast_2d(coef)
    slopes, found = cell_slopes(case, table, coef, np.atleast_2d(baseline)), [0.0]
    if model.baseline == PerPeriod():
        found += [np.abs(table.by_period(own)).max() for own in slopes]
    elif not isinstance(model.baseline, PerPeriod):  # a spline's level is free
        anchor = 0.0
        if model.baseline is not None and model.baseline.n_basis and table.n_periods > 1:
            # Every fit's ridge of 1e-8 shows once separation has made the coefficients huge.
            means = np.average(table.X, axis=0, weights=table.weight)
            curves = (np.atleast_2d(baseline) + (coef @ means)[:, None]).T
            B, K = oracle.basis_and_penalty(model.baseline, table.n_periods)
            size = min(max(table.n_cells, len(table.row)), 1e10)
            anchor = 1e-8 / size * oracle.spline_coefficients(B, K, curves).sum(axis=0)
        found += list(np.abs(slopes.sum(axis=1) + anchor))
    factors = np.ones(p) if settings.get("penalty_factor") is None else model.penalty_factor
    spread = np.sqrt(np.average(table.centred() ** 2, axis=0, weights=table.weight))
    varies = (np.ptp(table.X, axis=0) > 0) & (factors < np.inf)
    units = np.where(varies, spread, np.inf)
    scaled = oracle.Table(table.X / units, table.row, table.period, table.event, table.weight)
    causes, shares = np.arange(len(coef)), np.ones(len(coef))
    if len(coef) > 1 and "alpha" in settings:  # each cause has its own penalty
        happened = table.event & (case.y["cause"][table.row] == model.causes_[:, None])
        rates = happened @ table.weight / table.n_cells
        shares = rates * (1 - rates) / np.mean(rates * (1 - rates))
    for columns in oracle.group_columns(settings.get("groups"), p):
        if not len(columns := columns[varies[columns]]):
            continue
        Z, R = oracle.orthonormal(scaled, columns)
        if len(R) and np.linalg.svd(R, compute_uv=False).min() < 1e-3:
            continue  # nearly collinear, so the group's rank is a matter of convention
        for own in [causes] if settings.get("across_causes") else causes[:, None]:
            b = (coef[np.ix_(own, columns)] * spread[columns] @ R.T).ravel()
            factor = factors[columns[0]] * np.sqrt(shares[own].mean())
            slope = (slopes[own] @ Z).ravel() + factor * l2 * b
            limit = factor * l1 * np.sqrt(len(b))
            if b.any():
                found.append(np.linalg.norm(slope + limit * b / np.linalg.norm(b)))
            else:
                found.append(np.linalg.norm(slope) - limit)
    # The baseline is given at X = 0, which can be so far off that its last digit shows.
    return np.max(found) - np.spacing(np.abs(baseline[np.isfinite(baseline)]).max(initial=0))


def aalen_excess(case):
    """Each event time's normal equations, against the size of their terms."""
    y, path, worst = case.y, case.model.path_, 0.0
    weight = np.ones(len(y)) if case.weight is None else case.weight
    if case.model.weight_type_ == "sampling":  # the ridge acts on the scale of effective events
        weight = weight * weight[y["event"]].sum() / np.sum(weight[y["event"]] ** 2)
    Y = np.column_stack([np.ones(len(y)), case.matrix])
    for time, step, alpha in zip(path.times, path.increments, path.alphas, strict=True):
        just_before = time * (1 - 1e-12)
        at_risk = weight * ((y["entry"] < just_before) & (y["time"] >= just_before))
        events = at_risk * (y["event"] & (y["time"] <= time * (1 + 1e-12)))
        gram = Y.T @ (Y * at_risk[:, None]) + alpha * np.eye(len(step))
        size = np.abs(gram).max() * np.abs(step).max() + np.abs(Y.T).max() * events.sum()
        worst = max(worst, np.abs(gram @ step - Y.T @ events).max() / size)
    return worst / 1e-5


def serve(seeds, connection):
    for seed in seeds:
        connection.send(judge(seed))


def verdicts(seeds):
    """Judged in a child process, so that a crash or a hang is a verdict like any other."""
    while seeds:
        receiver, sender = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.Process(target=serve, args=(seeds, sender), daemon=True)
        child.start()
        sender.close()
        is_alive = True
        while seeds and is_alive:
            try:
                is_alive = receiver.poll(PATIENCE)
                verdict = receiver.recv() if is_alive else Verdict("failed", "hung")
            except EOFError:
                is_alive, verdict = (
                    False,
                    Verdict("failed", "crashed, perhaps from an earlier case"),
                )
            yield seeds[0], verdict
            seeds = seeds[1:]
        child.kill()
        child.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options, tally = parser.parse_args(), defaultdict(lambda: defaultdict(list))
    for seed, (kind, reason) in verdicts(range(options.first, options.first + options.count)):
        tally[kind][reason].append(seed)
        if kind == "failed":
            print(f"seed {seed}: {reason}", file=sys.stderr)
    for kind, reasons in sorted(tally.items()):
        print(f"{sum(map(len, reasons.values())):6} {kind}")
        for reason, seeds in sorted(reasons.items(), key=lambda item: -len(item[1])):
            if reason:
                print(f"    {len(seeds):6} {reason}: {seeds if kind == 'failed' else seeds[:4]}")
    return int("failed" in tally)


if __name__ == "__main__":
    sys.exit(main())
