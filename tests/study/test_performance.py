"""The measures of Morris, White and Crowther, their plots, and runs to a Monte Carlo error."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import dsurv
from dsurv import HazardRegression, Study
from dsurv.study.performance import performance


def fits(estimates, errors):
    table = pd.DataFrame({"estimate": estimates, "std_error": errors}, dtype=float)
    half = 2 * table["std_error"]
    estimate = table["estimate"]
    return table.assign(bias=estimate - 1, lower=estimate - half, upper=estimate + half)


def test_a_table_worked_by_hand():
    """The truth is 1. The intervals are (-1, 1), (-1, 3), (1.5, 4.5) and (2, 6)."""
    own, reference = fits([0, 1, 3, 4], [0.5, 1, 0.75, 1]), fits([0, 4, 2, 10], [1, 1, 1, 1])
    found = {name: (value, mcse) for name, value, mcse, _ in performance(own, reference)}
    empirical, mean_variance = (10 / 3) ** 0.5, 45 / 64
    spread = (29**2 + 2 * 19**2 + 9**2) / 64**2 / 3  # the variance of the squared errors
    ratio = mean_variance**0.5 / empirical
    assert found == {
        name: pytest.approx(pair)
        for name, pair in {
            "bias": (1, empirical / 2),
            "empirical_se": (empirical, empirical / 6**0.5),
            "mse": (3.5, (49 / 12) ** 0.5),
            "relative_precision": (460, 1120 * ((1 - 18**2 / 560) / 3) ** 0.5),
            "model_se": (mean_variance**0.5, (spread / 16 / mean_variance) ** 0.5),
            "model_se_error": (
                100 * (ratio - 1),
                100 * ratio * (spread / 16 / mean_variance**2 + 1 / 6) ** 0.5,
            ),
            "coverage": (0.5, 0.25),
            "bias_eliminated_coverage": (0.75, 3**0.5 / 8),
            "rejection": (0.5, 0.25),
        }.items()
    }


def shifted(X, y):
    return {"coef": [1.3 + X[0, 0] / 10], "std_error": [0.1]}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return Study(
        fixed={"coef": [1]},
        scenarios={"n": [200, 100], "link": ["logit", "cloglog"]},
        methods={"ml": HazardRegression(), "shifted": shifted, "bare": lambda X, y: X[0]},
        measures=["bias_0", "performance_0", "coverage_0"],
    ).run(tmp_path_factory.mktemp("performance"), 40, n_jobs=None)


def test_a_studys_table_agrees_with_its_summary(results):
    keys = ["n", "link", "method"]
    table = results.performance().pivot(index=keys, columns="measure", values="value")
    summary = results.summary().set_index(keys).sort_index()
    for ours, measure, column in [
        ("bias", "bias_0", "mean"),
        ("empirical_se", "estimate_0", "sd"),
        ("coverage", "coverage_0", "mean"),
    ]:
        assert_allclose(table[ours], summary.loc[summary["measure"] == measure, column])
    biased = table.xs("shifted", level="method")
    assert biased["coverage"].max() < 0.4 < 0.8 < biased["bias_eliminated_coverage"].min()
    assert table.xs("bare", level="method")["model_se"].isna().all()
    with pytest.raises(ValueError, match="must include 'performance_1'"):
        results.performance(1)


def test_the_zip_plot_has_the_misses_on_top(results):
    where = {"n": 100, "link": "logit"}
    ax = dsurv.plot.zipper(results, "shifted", where=where, ax=Figure().subplots())
    covering, missing = (np.array(lines.get_segments()) for lines in ax.collections)
    assert len(covering) + len(missing) == 40
    assert covering[..., 1].max() < missing[..., 1].min()
    assert (missing[:, 0, 0] > 0).all()
    with pytest.raises(ValueError, match="vary in 'link'"):
        dsurv.plot.zipper(results, "ml", where={"n": 100})


def test_the_nested_loop_plot_orders_the_scenarios(results):
    ax = dsurv.plot.nested_loop(results, "bias_0", ax=Figure().subplots())
    means = results.summary().query("method == 'ml' and measure == 'bias_0'")["mean"].to_numpy()
    assert_allclose(ax.lines[0].get_ydata()[:-1], means[[2, 3, 0, 1]])
    assert [text.get_text() for text in ax.texts] == ["n: 100, 200", "link: logit, cloglog"]


def test_a_run_goes_on_to_its_monte_carlo_error_and_ends_there_however_it_was_stopped(tmp_path):
    study = Study(
        fixed={"coef": [1], "n": 5}, methods={"own": shifted}, measures=["bias"], replicates=20
    )
    whole = study.run(tmp_path / "a", mcse={"bias": 0.005}, n_jobs=None)
    assert whole.summary()["mcse"].item() <= 0.005
    assert 300 < whole.counts()["done"] < 560  # an sd of 0.1 needs 400
    with pytest.warns(UserWarning, match="max_replicates=130.* 'bias' is still 1"):
        study.run(tmp_path / "b", mcse={"bias": 0.005}, max_replicates=130, n_jobs=None)
    resumed = study.run(tmp_path / "b", mcse={"bias": 0.005}, n_jobs=None)
    assert_frame_equal(resumed.replicates(), whole.replicates())
    with pytest.raises(ValueError, match="A key of mcse"):
        study.run(tmp_path / "c", mcse={"fp": 1})
