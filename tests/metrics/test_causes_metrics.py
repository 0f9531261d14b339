"""Tables, metrics and plots for competing risks.

R's values are for `TIME` and `STATUS` below, from survival 3.8.12, riskRegression 2026.3.11 and
pec 2025.6.24.
"""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from problems import split_spells
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import dsurv
from dsurv import life_table, make_target, metrics, plot

ROW = np.arange(1, 61)
TIME, STATUS, RISK = ROW**2 % 7 + ROW % 3 + 1, ROW**3 % 11 % 3, ROW * 17 % 23 / 23
LABELS = np.array(["_$\\a$", "b", "se"])  # awkward for matplotlib, and for a column's name
PERIODS = np.arange(1, 7)
seeds = pytest.mark.parametrize("seed", range(6))


class Multinomial:
    """A fitted model of competing risks, with fixed coefficients."""

    causes_, times_, fit_ = LABELS, PERIODS, SimpleNamespace(domain=(0, 6), rows_and_subjects=None)

    def fit(self, X, y):
        return self

    def _pick(self, by_cause, times, cause):
        chosen = by_cause[..., (PERIODS if times is None else np.asarray(times, int)) - 1]
        return chosen if cause is None else chosen[:, list(LABELS).index(cause)]

    def predict_hazard(self, X, times=None, *, cause=None, history=None):
        odds = np.exp(np.asarray(X)[:, :, None] / 2 + np.sin(PERIODS) / 3 - 2.3)
        return self._pick(odds / (1 + odds.sum(axis=1, keepdims=True)), times, cause)

    def predict_survival(self, X, times=None):
        return self._pick((1 - self.predict_hazard(X).sum(axis=1)).cumprod(axis=1), times, None)

    def predict_cumulative_incidence(self, X, times=None, *, cause=None):
        before = np.column_stack([np.ones(len(X)), self.predict_survival(X)[:, :-1]])
        return self._pick((self.predict_hazard(X) * before[:, None]).cumsum(axis=2), times, cause)

    def predict(self, X, *, cause=None):
        if cause is None:
            return -self.predict_survival(X)[:, -1]
        return self.predict_cumulative_incidence(X, cause=cause)[:, -1]


MODEL = Multinomial()


def problem(seed, n=70, late=True):
    """X with ties, y drawn from `MODEL` and censored, and whole weights."""
    rng = np.random.default_rng(seed)
    X = rng.integers(-2, 3, (n, 3)).astype(float)
    drawn = (rng.random((n, 1, 6)) > MODEL.predict_hazard(X).cumsum(axis=1)).sum(axis=1)
    first = np.where((drawn < 3).any(axis=1), (drawn < 3).argmax(axis=1) + 1, 7)
    time = np.minimum(first, rng.integers(1, 10, n).clip(max=6))
    entry = rng.integers(0, time) * (rng.random(n) < 0.4) if late else 0
    cause = LABELS[drawn[np.arange(n), time - 1] % 3]
    return X, make_target(time, time == first, entry=entry, cause=cause), rng.integers(0, 4, n)


def split(X, y, seed):
    X, cut, row = split_spells(X, y, seed)
    columns = {name: cut[name] for name in cut.dtype.names}
    return X, make_target(**columns, cause=y["cause"][row]), row


def every_metric(X, y, weight=None, by_subject=None, cause="b"):
    options = {"cause": cause, "sample_weight": weight}
    risk, hazard = MODEL.predict(X, cause="b"), MODEL.predict_hazard(X, cause="b")
    curves = MODEL.predict_cumulative_incidence(X if by_subject is None else by_subject, cause="b")
    return np.hstack(
        [
            metrics.concordance_index(y, risk, **options),
            metrics.concordance_index(y, risk, method="uno", **options),
            metrics.auc(y, risk, PERIODS, **options),
            metrics.brier_score(y, 1 - curves if cause is None else curves, PERIODS, **options),
            metrics.predictive_deviance(y, hazard, PERIODS, **options),
            *metrics.calibration(y, hazard, PERIODS, **options),
        ]
    )


def test_the_incidence_is_survfits():
    def found(name, entry=0, **options):
        table = life_table(make_target(TIME, STATUS > 0, entry=entry, cause=STATUS), **options)
        return table.query("period in (2, 6)")[[f"{name}[1]", f"{name}[2]"]].to_numpy().T

    assert_allclose(found("incidence"), [[0.08448276, 0.39957157], [0.05086207, 0.30916441]])
    assert_allclose(found("incidence_se"), [[0.036155688, 0.072843806], [0.028608476, 0.070837479]])
    grouped = {"by": ROW % 2, "sample_weight": ROW % 4 + 1}  # in R, as repeated rows
    expected = [0.070175439, 0.486311153, 0.088888889, 0.259375559]
    assert_allclose(found("incidence", **grouped)[0], expected)
    expected = [0.017389285, 0.069111733, 0.026293688, 0.051134539]
    assert_allclose(found("incidence_se", **grouped)[1], expected)
    late = np.where(ROW % 5 == 0, TIME // 2, 0)
    assert_allclose(found("incidence", late)[0], [0.097630719, 0.407733021])
    assert_allclose(found("incidence_se", late)[0], [0.041397198, 0.072508141], rtol=0.01)


@seeds
def test_the_incidence_has_the_delta_methods_error(seed):
    _, y, weight = problem(seed)
    y["event"] |= (y["time"] == 6) & bool(seed % 2)  # so that nobody survives
    y["cause"][y["cause"] == ""] = "b"
    table = life_table(y, sample_weight=weight)
    h, rest = table["hazard[b]"].to_numpy(), (table["hazard"] - table["hazard[b]"]).to_numpy()

    def incidence(h, rest):
        return np.cumsum(h * np.append(1, np.cumprod(1 - h - rest)[:-1]))

    variance = 0
    for s, step in enumerate(np.eye(len(h))):  # it is linear in each period's hazards
        slopes = np.array([incidence(h + step, rest), incidence(h, rest + step)])
        slopes -= incidence(h, rest)
        shares = np.array([h[s], rest[s]])
        covariance = (np.diag(shares) - np.outer(shares, shares)) / table["at_risk"].iloc[s]
        variance += np.sum(slopes * (covariance @ slopes), axis=0)
    assert_allclose(table["incidence[b]"], incidence(h, rest))
    assert_allclose(table["incidence_se[b]"], np.sqrt(variance))
    assert_allclose(table.filter(regex=r"^(survival$|incidence\[)").sum(axis=1), 1)
    plain = life_table(y[["event", "time", "entry"]], sample_weight=weight)
    pd.testing.assert_frame_equal(table[plain.columns], plain)


@pytest.mark.parametrize(("time", "entry"), [(TIME, 0), ([2, 2, 5, 6], [0, 0, 3, 3])])
def test_a_single_cause_mirrors_survival(time, entry):
    event = (np.arange(len(time)) % 3 > 0) | (time == np.max(time))
    table = life_table(make_target(time, event, entry=entry, cause=["k"] * len(time)))
    found = table[["incidence[k]", "incidence_lower[k]", "incidence_upper[k]"]]
    assert_allclose(1 - found, table[["survival", "survival_upper", "survival_lower"]], atol=1e-12)
    assert_allclose(table["incidence_se[k]"], table["survival_se"], atol=1e-12)


def test_discretize_moves_the_cause_with_its_event():
    spells = {"entry": [0, 12, 0, 0, 0, 3], "subject": [1, 1, 2, 3, 4, 4]}
    time, event, cause = [12, 15, 5, 99, 3, 7], [0, 1, 1, 1, 1, 1], [None, *"abcde"]
    for partial in "nearest", "keep":
        with pytest.warns(UserWarning, match="Dropped 1 event .* Moved 1 event"):
            y, rows, *_ = dsurv.discretize(
                time, event, cause=cause, cuts=[10, 20], partial=partial, **spells
            )
        assert rows.tolist() == [0, 2, 3, 4]
        assert y["cause"].tolist() == ["a", "b", "", "d"]


@pytest.mark.parametrize("labels", [LABELS, np.array([0, 5, 7]), np.array([0.5, 1, 2])], ids=str)
def test_person_periods_keep_the_cause(labels):
    X, y, _ = problem(0)
    cause = labels[np.searchsorted(LABELS, y["cause"])]
    y = make_target(y["time"], y["event"], entry=y["entry"], subject=np.arange(70), cause=cause)
    table = dsurv.to_person_period(X, y)
    assert_array_equal(table["cause"].notna(), table["event"])
    X_again, y_again = dsurv.from_person_period(table.sort_values("period", kind="stable"))
    assert_array_equal(np.sort(y_again, order="subject"), y)
    assert list(X_again) == ["x0", "x1", "x2"]
    named = dsurv.to_person_period(X, y, cause="why")
    assert_array_equal(dsurv.from_person_period(named, cause="why")[1], y)


def test_a_covariate_may_be_called_cause():
    X, y = pd.DataFrame({"cause": RISK}), make_target(TIME, STATUS > 0)
    pd.testing.assert_frame_equal(dsurv.from_person_period(dsurv.to_person_period(X, y))[0], X)
    with pytest.raises(ValueError, match="X already has a column 'cause'"):
        dsurv.to_person_period(X, make_target(TIME, STATUS > 0, cause=STATUS))


@pytest.mark.parametrize(
    ("cause", "brier", "uno", "harrell"),
    [
        (1, [0.041140299416, 0.201904736695, 0.260173241350], 0.58713502849, 0.57531143828),
        (2, [0.029691024053, 0.196194982089, 0.325673722253], 0.4074909361, 0.4324137931),
    ],
)
def test_the_metrics_are_rs(cause, brier, uno, harrell):
    y, curves = make_target(TIME + ROW / 100, STATUS > 0, cause=STATUS), np.outer(RISK, [3, 6, 9])
    assert_allclose(metrics.brier_score(y, curves / 10, [2, 4, 6], cause=cause), brier)
    assert_allclose(metrics.concordance_index(y, RISK, cause=cause, method="uno", max_time=6), uno)
    # From survival's concordance, with the other cause censored after the end.
    y = make_target(TIME, STATUS > 0, cause=STATUS)
    assert_allclose(metrics.concordance_index(y, RISK, cause=cause), harrell)


@seeds
def test_the_metrics_against_their_definitions(seed):
    X, y, _ = problem(seed)
    time, event, entry = y["time"].astype(int), y["event"], y["entry"].astype(int)
    is_b, risk = y["cause"] == "b", MODEL.predict(X, cause="b")
    at_risk = (entry[:, None] < PERIODS) & (time[:, None] >= PERIODS)
    ends = time[:, None] == PERIODS
    lost = ends[~event].sum(axis=0) / (at_risk.sum(axis=0) - ends[event].sum(axis=0))
    G = np.append(1, np.cumprod(1 - lost))
    order = (np.sign(np.round(risk[:, None] - risk, 12)) + 1) / 2
    t = time[:, None]
    pairs = is_b[:, None] & (entry < t) & ((time > t) | (~is_b & (event | (time == t))))
    uno = pairs * np.outer(G[entry], G[entry]) / (G[t - 1] * G[np.minimum(time, t) - 1])
    in_period = pairs & ((time > t) | (event & (time == t)))
    areas = [
        np.average(order, weights=these) if (these := in_period & (t == s)).any() else np.nan
        for s in PERIODS
    ]
    known = (entry[:, None] < PERIODS) & (event[:, None] | (t >= PERIODS))
    weight = known * G[entry, None] / G[np.minimum(t, PERIODS) - 1]
    misses = (is_b[:, None] & (t <= PERIODS)) - MODEL.predict_cumulative_incidence(X, cause="b")
    hazard = MODEL.predict_hazard(X, cause="b")
    expected = [
        np.average(order, weights=pairs),
        np.average(order, weights=uno),
        *areas,
        *np.average(misses**2, axis=0, weights=weight),
        -2 * np.log(np.where(ends & is_b[:, None], hazard, 1 - hazard))[at_risk].sum(),
    ]
    assert_allclose(every_metric(X, y)[: len(expected)], expected)
    relabelled = metrics.calibration(make_target(time, is_b, entry=entry), hazard)
    assert_allclose(every_metric(X, y)[len(expected) :], np.hstack(relabelled))
    hazards = MODEL.predict_hazard(X)
    happened = hazards[np.arange(len(y)), np.searchsorted(LABELS, y["cause"])]
    chances = np.where(ends & event[:, None], happened, 1 - hazards.sum(axis=1))
    assert_allclose(metrics.predictive_deviance(y, hazards), -2 * np.log(chances[at_risk]).sum())


@seeds
def test_what_changes_no_metric(seed):
    X, y, weight = problem(seed)
    expected, rows = every_metric(X, y, weight), np.repeat(np.arange(len(y)), weight)
    assert_allclose(every_metric(X[rows], y[rows]), expected)
    X_cut, y_cut, rows = split(X, y, seed)
    assert_allclose(every_metric(X_cut, y_cut, weight[rows], by_subject=X), expected)
    assert_allclose(life_table(y_cut), life_table(y))
    plain = every_metric(X, y[["event", "time", "entry"]], weight, cause=None)
    assert_allclose(every_metric(X, y, weight, cause=None), plain)
    y["cause"] = "b"
    assert_allclose(every_metric(X, y, weight), plain)


def test_a_subject_who_returns_to_risk_is_one_control():
    spells = {"entry": [0, 2, 0, 0], "subject": [1, 1, 2, 3], "cause": list("a-bb")}
    y = make_target([1, 5, 2, 4], [1, 0, 1, 1], **spells)
    # At 2 the controls are rows 0 and 3, and at 4 only row 1.
    assert metrics.concordance_index(y, [9, 0, 5, 4], cause="b") == pytest.approx(2 / 3)


def test_hazards_by_cause_are_summed_for_any_event():
    X, y, _ = problem(0)
    hazards = MODEL.predict_hazard(X)
    for metric in metrics.residuals, metrics.residual_envelope, metrics.calibration:
        assert_allclose(np.hstack(metric(y, hazards)), np.hstack(metric(y, hazards.sum(axis=1))))


@pytest.mark.parametrize("cause", [None, "b"])
def test_a_scorer_is_its_metric(cause):
    X, y, weight = problem(0, late=False)
    options = {"cause": cause, "sample_weight": weight}
    curves = (
        MODEL.predict_cumulative_incidence(X, cause=cause) if cause else MODEL.predict_survival(X)
    )
    expected = {
        "uno": metrics.concordance_index(y, MODEL.predict(X, cause=cause), method="uno", **options),
        "neg_brier": -metrics.integrated_brier_score(y, curves, PERIODS, **options),
        "neg_deviance": -metrics.predictive_deviance(
            y, MODEL.predict_hazard(X, cause=cause), **options
        ),
    }
    for name, value in expected.items():
        scorer = metrics.scorer(name, cause=cause)
        assert_allclose(scorer(MODEL, X, y, weight), value)
        if cause:
            pipeline = make_pipeline(FunctionTransformer(np.negative), MODEL)
            assert_allclose(scorer(pipeline, -X, y, weight), value)


@pytest.mark.parametrize("cause", [None, "b", "se"])
@pytest.mark.parametrize("name", ["neg_brier", "neg_deviance"])
def test_a_fold_that_lacks_a_cause(name, cause):
    X, y, _ = problem(0, late=False)
    kept, hazard = y["cause"] != "b", MODEL.predict_hazard(X, cause=cause)
    options = {"cause": cause, "sample_weight": kept}
    if name == "neg_deviance":
        expected = metrics.predictive_deviance(y, hazard, **options)
    elif cause:
        curves = MODEL.predict_cumulative_incidence(X, cause=cause)
        expected = metrics.integrated_brier_score(y, curves, PERIODS, **options)
    else:
        expected = metrics.integrated_brier_score(y, MODEL.predict_survival(X), PERIODS, **options)
    assert_allclose(metrics.scorer(name, cause=cause)(MODEL, X[kept], y[kept]), -expected)


X, Y, _ = problem(1, n=200, late=False)
FRAME = pd.DataFrame(X, columns=["u", "$\\v$", "w"])
HAZARDS, CURVES = MODEL.predict_hazard(X), MODEL.predict_cumulative_incidence(X)
AT_RISK = np.append(1, MODEL.predict_survival(X).mean(axis=0)[:-1])
TABLE, KEPT, PLAIN = life_table(Y), Y["cause"] != "b", Y[["event", "time"]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.brier_score(Y, 1 - CURVES[:, 1], PERIODS, cause="b"), "falls with time"),
        (lambda: metrics.brier_score(Y, CURVES[:, 1, ::-1], PERIODS[::-1]), "rises with time"),
        (lambda: metrics.brier_score(Y, CURVES, PERIODS, cause="b"), "several causes"),
        (lambda: metrics.calibration(Y, HAZARDS, cause="b"), "several causes"),
        (lambda: metrics.auc(Y[KEPT], X[KEPT, 0], cause="b"), "no event of cause 'b'"),
        (lambda: metrics.auc(PLAIN, X[:, 0], cause="b"), "only one kind of event"),
        (lambda: metrics.auc(Y, X[:, 0], cause=["b"]), "cause must be one of"),
        (lambda: metrics.calibration(Y, HAZARDS[:, 0], cause=1, causes=[1, 2]), "Check the label"),
        (lambda: metrics.predictive_deviance(Y[KEPT], HAZARDS[KEPT]), "causes=model.causes_"),
        (lambda: metrics.predictive_deviance(Y, HAZARDS, causes=list("abc")), "hazards only for"),
        (lambda: metrics.predictive_deviance(PLAIN, HAZARDS), "y names none"),
        (lambda: metrics.residuals(Y, HAZARDS + 0.3), "causes sum to"),
        (lambda: metrics.concordance_index(Y, X[:, 0], method="discrete", cause="b"), "defined"),
        (lambda: metrics.scorer("discrete", cause="b"), "not defined"),
        (lambda: metrics.scorer("uno", cause="c")(MODEL, X, Y), "cause must be one of"),
        (lambda: dsurv.to_person_period(X, Y, cause="event"), "column of its own"),
        (lambda: plot.life_table(Y, kind="survival", cause="b"), 'use kind="incidence"'),
        (lambda: plot.hazard(MODEL, FRAME, by="u", values=range(8)), "Pick one with cause="),
        (lambda: plot.incidence(MODEL, X, cause="c"), "cause must be one of"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def steps(values):
    return [0, *values, values[-1]]


@pytest.mark.parametrize(
    ("draw", "arguments", "options", "n_lines", "last_line"),
    [
        (plot.life_table, [Y], {"kind": "incidence"}, 3, [0, *TABLE["incidence[se]"]]),
        (plot.life_table, [PLAIN], {"kind": "incidence"}, 1, [0, *(1 - TABLE["survival"])]),
        (plot.life_table, [Y], {"cause": LABELS[0]}, 1, TABLE[f"hazard[{LABELS[0]}]"]),
        (plot.life_table, [Y], {}, 1, TABLE["hazard"]),
        (
            plot.life_table,
            [Y],
            {"kind": "incidence", "by": FRAME["$\\v$"] > 0},
            6,
            [0, *life_table(Y[X[:, 1] > 0])["incidence[se]"]],
        ),
        (plot.hazard, [MODEL, X], {}, 3, np.diff(CURVES[:, 2].mean(axis=0), prepend=0) / AT_RISK),
        (plot.hazard, [MODEL, X[:2]], {}, 6, HAZARDS[1, 2]),
        (plot.incidence, [MODEL, X[:2]], {"cause": "b"}, 2, steps(CURVES[1, 1])),
        (
            plot.incidence,
            [MODEL, FRAME],
            {"by": "u", "values": [0, 1]},
            6,
            steps(MODEL.predict_cumulative_incidence(FRAME.assign(u=1))[:, 2].mean(axis=0)),
        ),
        (
            plot.calibration,
            [MODEL, X, Y],
            {"cause": LABELS[0]},
            2,
            metrics.calibration(Y, HAZARDS[:, 0], cause=LABELS[0]).observed,
        ),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_plot_draws_its_values(draw, arguments, options, n_lines, last_line):
    figure = Figure()
    ax = draw(*arguments, **options, ax=figure.subplots())
    figure.draw_without_rendering()  # the labels would fail as mathematics
    assert len(ax.lines) == n_lines
    assert_allclose(ax.lines[-1].get_ydata(), last_line)


def test_the_incidence_of_one_kind_of_event():
    model = dsurv.AalenRidge(alpha=1.0).fit(X, PLAIN)
    rising, falling = (draw(model, X).lines[0] for draw in (plot.incidence, plot.survival))
    assert_allclose(rising.get_ydata(), 1 - falling.get_ydata())
