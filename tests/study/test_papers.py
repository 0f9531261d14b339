import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import dsurv
from dsurv.cli import main


def reproduce(folder, *options):
    return main(["reproduce", "lasso-vs-boosting", "--out", str(folder), *map(str, options)])


def test_the_papers_design():
    draw = dsurv.simulate.bere_design(n=2000, p=7, random_state=0)
    assert_allclose(draw.baseline, 2 * stats.gamma(5).pdf(np.arange(1, 11) - 2) - 2.3)
    assert draw.coef.tolist() == [5, 6, -3.5, -3.5, -4, 0, 0]
    assert set(draw.X.flat) == {0, 1}
    uniform = dsurv.simulate.bere_design(covariates="continuous", random_state=0).X
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 0.001


@pytest.mark.slow
def test_reproduce(tmp_path, capsys):
    assert reproduce(tmp_path, "--replicates", 2, "--jobs", 1) == 0
    shorter = pd.read_csv(tmp_path / "replicates.csv")
    assert reproduce(tmp_path, "--replicates", 3, "--jobs", 2) == 0
    results, summary = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("replicates", "summary"))
    pd.testing.assert_frame_equal(results[: len(shorter)], shorter)
    assert summary.columns.tolist() == [
        "covariates",
        "p",
        "method",
        "measure",
        "mean",
        "sd",
        "mcse",
    ]
    assert len(summary) == 6 * 4 * 5
    for row in summary.itertuples():
        values = results.query(
            "covariates == @row.covariates & p == @row.p & method == @row.method"
        )
        assert row.mean == pytest.approx(values[row.measure].mean())
        assert row.mcse == pytest.approx(stats.sem(values[row.measure]))
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("Table 1.", "Table 4.", "10.49 (22.97)", "27.28"))
    assert (tmp_path / "figure1.png").read_bytes().startswith(b"\x89PNG")

    before = (tmp_path / "summary.csv").read_bytes()
    assert reproduce(tmp_path, "--replicates", 3, "--seed", 1) == 2
    assert "differs in its seed" in capsys.readouterr().err
    assert reproduce(tmp_path, "--replicates", 2) == 0
    assert (tmp_path / "summary.csv").read_bytes() == before


@pytest.mark.slow
def test_reproduce_aalen_ridge(tmp_path, capsys):
    assert (
        main(["reproduce", "aalen-ridge", "--out", str(tmp_path), "--replicates=3", "--jobs=1"])
        == 0
    )
    assert "dsurv's own" in capsys.readouterr().out
    keys = ["n", "correlation", "method"]
    means = pd.read_csv(tmp_path / "summary.csv").pivot(
        index=keys, columns="measure", values="mean"
    )
    errors = (
        pd.read_csv(tmp_path / "replicates.csv").set_index(keys).filter(like="error_").groupby(keys)
    )
    assert len(means) == 4 * 3 * 4
    assert_allclose(means["squared_bias"], (errors.mean() ** 2).sum(axis=1) / 10)
    assert_allclose(means["variance"], errors.var(ddof=0).sum(axis=1) / 10)
    assert_allclose(means["mse"], means["squared_bias"] + means["variance"])
    assert (tmp_path / "figure1.png").read_bytes().startswith(b"\x89PNG")


def test_a_users_own_file_is_not_overwritten(tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    assert reproduce(tmp_path) == 2
    assert (tmp_path / "summary.csv").read_text() == "mine"


@pytest.mark.parametrize("option", [["--replicates", 0], ["--jobs", 0], ["--seed", -1]])
def test_bad_options(tmp_path, capsys, option):
    assert reproduce(tmp_path, *option) == 2
    assert option[0] in capsys.readouterr().err


def test_labels_in_a_plot_stay_text(tmp_path):
    figure = Figure()
    ax = dsurv.plot.estimates({"_a $\\bad$": np.eye(3)[:, :1]}, [0], ["$\\bad$"], figure.subplots())
    figure.savefig(tmp_path / "plot.png")
    assert ax.get_legend().get_texts()[0].get_text() == "_a \\$\\bad\\$"
