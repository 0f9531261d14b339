"""Studies of competing risks and frailty, with stand-in methods whose errors are known."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline

import dsurv
from dsurv.metrics import concordance_index

COMPETING = {"n": 300, "coef": [[1, 0, 0], [0, -2, 0]], "n_causes": 2, "n_periods": 4}
CLUSTERED = {"n": 300, "coef": [1, 0], "frailty_sd": 2, "cluster_size": 5, "cluster_column": "id"}
ESTIMATES = np.array([[0.5, 0, 0.2], [0, 0, 0]])


def run(folder, fixed, measures, **methods):
    study = dsurv.Study(fixed=fixed, methods=methods, measures=measures)
    return study, study.run(folder, 1, n_jobs=None).replicates().set_index("method")


class CompetingFit(BaseEstimator):
    def fit(self, X, y):
        self.coef_, self.coef_names_ = ESTIMATES, ["x0", "x1", "x2"]
        self.baseline_, self.times_ = np.full((2, 4), -1.5), np.arange(1, 5)

    def summary(self):
        index = pd.MultiIndex.from_product([[1, 2], self.coef_names_])
        return pd.DataFrame({"lower": ESTIMATES.ravel() - 1, "upper": ESTIMATES.ravel() + 1}, index)

    def predict(self, X):
        return X[:, 0]

    def predict_survival(self, X, times):
        return np.full((len(X), len(times)), 0.5)


class FrailtyFit(BaseEstimator):
    def __init__(self, frailty="id"):
        self.frailty = frailty

    def fit(self, X, y):
        self.frailty_sd_, self.effects_ = 1.5, X[self.frailty].to_numpy()

    def marginal(self):
        fresh = FrailtyFit()
        fresh.effects_ = 0
        return fresh

    def predict(self, X):
        return X["x0"] + self.effects_


def test_measures_cover_every_cause(tmp_path):
    expected = {
        "mse_beta": 0.25 + 0.04 + 4,
        "mse_gamma": 8 * 0.25,
        "bias": -1.25,
        "coverage": 5 / 6,
        "width": 2,
        "selected": 2,
        "fp": 1,
        "fn": 1,
        "exact": 0,
        "bias_4": 2,
        "coverage_4": 0,
        "brier": 0.25,
    }
    study, rows = run(tmp_path, COMPETING, [*expected, "c_index"], fit=CompetingFit())
    assert rows.loc["fit", list(expected)].to_dict() == pytest.approx(expected)
    test = study.trial({}, 0, "fit").test
    any_event = dsurv.make_target(test.y["time"], test.y["event"])
    assert rows.loc["fit", "c_index"] == pytest.approx(concordance_index(any_event, test.X[:, 0]))


def test_coefficients_need_a_row_for_each_cause(tmp_path):
    _, rows = run(
        tmp_path,
        COMPETING | {"cluster_column": "id"},
        ["mse_beta", "c_index", "mse_gamma"],
        named=lambda X, y: pd.DataFrame(ESTIMATES[:, ::-1], columns=["x2", "x1", "x0"]),
        transposed=lambda X, y: ESTIMATES.T,
        pooled=lambda X, y: ESTIMATES[0],
        one_baseline=lambda X, y: {"coef": ESTIMATES, "baseline": np.zeros(4)},
    )
    assert rows.loc["named", "mse_beta"] == pytest.approx(4.29)
    assert np.isnan(rows.loc["named", "c_index"])
    assert rows.loc[["transposed", "pooled"], "error"].str.contains("each of 2 causes").all()
    assert "a row for each cause" in rows.loc["one_baseline", "error"]


def test_held_out_clusters_are_new(tmp_path):
    _, rows = run(
        tmp_path,
        CLUSTERED,
        ["c_index", "bias_frailty_sd", "mse_frailty_sd"],
        frailty=FrailtyFit(),
        piped=make_pipeline(FrailtyFit()),
        coef=lambda X, y: [1, 0],
    )
    assert rows["c_index"].nunique() == 1
    assert rows.loc["frailty", ["bias_frailty_sd", "mse_frailty_sd"]].tolist() == [-0.5, 0.25]
    assert np.isnan(rows.loc["coef", "bias_frailty_sd"])


def test_clusters_are_no_covariate(tmp_path):
    study, rows = run(
        tmp_path,
        CLUSTERED,
        ["mse_beta", "c_index", "deviance"],
        plain=dsurv.HazardRegression(),
        robust=dsurv.HazardRegression(cluster="id"),
        after=dsurv.After("plain", lambda model: model),
    )
    assert np.ptp(rows[["mse_beta", "c_index", "deviance"]].to_numpy(), axis=0).max() < 1e-9
    assert study.trial({}, 0, "plain").model.coef_names_ == ["x0", "x1"]
    assert study.trial({}, 0, "after").test.frailty_sd == 2


@pytest.mark.parametrize("by_term", [{"groups": [0, 0]}, {"penalty_factor": [1, 2]}])
def test_the_check_before_a_run_hides_the_clusters_as_the_run_does(tmp_path, by_term):
    _, rows = run(tmp_path, CLUSTERED, ["mse_beta"], lasso=dsurv.HazardLasso(**by_term))
    assert rows.loc["lasso", "error"] == ""
