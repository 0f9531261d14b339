"""Users' own studies: what they measure, and that their results are reproducible and kept."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import warnings
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import dsurv
from dsurv import After, HazardBoosting, HazardLasso, HazardRegression, Results, Study, metrics
from dsurv.cli import main
from dsurv.study import folder

HERE = Path(__file__).parents[1]
EXAMPLE = HERE.parent / "examples/study.toml"
TOML = """
seed = 3
replicates = 12
measures = ["mse_beta", "fp", "c_index"]
fixed = { coef = [1, -1], p = 5 }
scenarios = { n = [60, 90] }
methods.lasso = { use = "HazardLasso" }
methods.boosting = { use = "HazardBoosting", cv = 3 }
"""
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def small(**changes):
    settings = {
        "fixed": {"coef": [1, -1], "p": 5},
        "scenarios": {"n": [60, 90]},
        "methods": {"lasso": HazardLasso(), "boosting": HazardBoosting(cv=3)},
        "measures": ["mse_beta", "fp", "c_index"],
        "seed": 3,
        "replicates": 12,
    }
    return Study(**settings | changes)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return small().run(tmp_path_factory.mktemp("expected"), n_jobs=None)


@pytest.fixture
def toml(tmp_path):
    (tmp_path / "study.toml").write_text(TOML)
    return tmp_path / "study.toml"


def assert_same(results, expected):
    assert_frame_equal(results.replicates(), expected.replicates(), check_exact=True)
    assert (results.path / "summary.csv").read_bytes() == (
        expected.path / "summary.csv"
    ).read_bytes()


def command(*arguments):
    return [sys.executable, "-m", "dsurv", *map(str, arguments)]


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_workers_change_nothing(expected, tmp_path, n_jobs):
    assert_same(small().run(tmp_path, n_jobs=n_jobs), expected)


@pytest.mark.slow
def test_a_dask_cluster_changes_nothing_and_survives_a_death(expected, toml, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "dashboard_address": None,
        "host": "127.0.0.1",
    }
    with distributed.LocalCluster(**options, scheduler_kwargs={"allowed_failures": 0}) as cluster:
        address = cluster.scheduler_address
        assert main(["study", str(toml), "--out", str(tmp_path / "a"), "--scheduler", address]) == 0
        methods = {
            "lasso": HazardLasso(),
            "dies": lambda X, y: os._exit(1) if len(X) == 60 else [0] * 5,
        }
        counts = small(methods=methods).run(tmp_path / "b", 1, scheduler=address).counts()
    assert_same(Results(tmp_path / "a"), expected)
    assert (counts["done"], counts["failed"]) == (4, 1)


def test_shards_change_nothing(expected, toml, tmp_path, capsys):
    out = tmp_path / "out"
    small().run(out, n_jobs=None, shard=(3, 3))
    assert main(["study", str(toml), "--out", str(out), "--shard", "1/3"]) == 0
    assert main(["merge", str(out)]) == 0
    assert "16 fits are still missing" in capsys.readouterr().err
    small().run(tmp_path / "elsewhere", n_jobs=None, shard=(2, 3))
    assert_same(dsurv.merge_results(out, [tmp_path / "elsewhere"]), expected)
    small(seed=4).run(tmp_path / "other", 1, n_jobs=None)
    with pytest.raises(ValueError, match="differs in its seed"):
        dsurv.merge_results(out, [tmp_path / "other"])


def test_a_study_is_extended_and_other_scenarios_change_nothing(expected, tmp_path):
    small(scenarios={"n": [60]}, methods={"lasso": HazardLasso()}).run(tmp_path, 5, n_jobs=None)
    before = (tmp_path / "replicates.csv").read_bytes()
    assert_same(small().run(tmp_path, n_jobs=None), expected)
    assert (tmp_path / "replicates.csv").read_bytes().startswith(before)
    moved = small(
        fixed={"n": 90.0, "coef": np.array([1.0, -1.0])}, scenarios={"p": [7, np.int64(5)]}
    )
    assert moved._plan.scenarios[1].id == expected.replicates()["scenario"].iloc[-1]


@pytest.mark.slow
@posix
@pytest.mark.parametrize("how", ["SIGKILL", "SIGINT", "full disk"])
def test_a_stopped_run_carries_on(toml, tmp_path, how):
    import resource

    out, count = tmp_path / "out", 150
    arguments = command("study", toml, "--out", out, "--replicates", count, "--jobs", 2)

    def prepare():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        if how == "full disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    with subprocess.Popen(
        arguments, stderr=subprocess.PIPE, text=True, preexec_fn=prepare, start_new_session=True
    ) as run:
        if how != "full disk":
            while (
                not (out / "replicates.csv").exists()
                or (out / "replicates.csv").stat().st_size < 500
            ):
                assert run.poll() is None
                time.sleep(0.01)
            # Ctrl-C reaches the workers too; a kill must not leave them behind, holding the pipe.
            (os.killpg if how == "SIGINT" else os.kill)(run.pid, getattr(signal, how))
        printed = run.communicate(timeout=120)[1]
    assert run.returncode == {"SIGKILL": -9, "SIGINT": 130, "full disk": 2}[how]
    assert how == "SIGKILL" or "the same command carries on" in printed
    assert 0 < Results(out).counts()["done"] < 4 * count
    assert main(list(map(str, arguments[3:]))) == 0
    assert_same(Results(out), small().run(tmp_path / "whole", count, n_jobs=2))


@pytest.mark.slow
def test_failures_are_counted_and_never_hidden(tmp_path):
    def moody(X, y):
        if X[0, 0] > 0.5:
            raise RuntimeError("=no\nluck")
        return np.ones(5)

    def dies(X, y, draw):
        return os._exit(1) if np.array_equal(X, doomed) else draw.coef

    doomed = small().draw({"n": 90}, 4).X
    methods = {
        "lasso": HazardLasso(),
        "moody": moody,
        "dies": dies,
        "exits": lambda X, y: sys.exit(3),
    }
    study = small(methods=methods)
    results = study.run(tmp_path, n_jobs=2)
    failures, summary = results.failures(), results.summary()
    assert failures.loc[failures["method"] == "dies", ["n", "replicate"]].values.tolist() == [
        [90, 4]
    ]
    moods = sum(study.draw({"n": n}, k).X[0, 0] > 0.5 for n in (60, 90) for k in range(12))
    assert failures["method"].value_counts().to_dict() == {"exits": 24, "moody": moods, "dies": 1}
    assert "RuntimeError: =no luck" in set(failures["error"])
    assert (summary["replicates"] + summary["failures"] == 12).all()
    assert results.table().loc[(90, "dies")].tolist()[::3] == ["0.000 (0.000)*", 1]
    row = failures[failures["method"] == "moody"].iloc[0]
    with pytest.raises(RuntimeError, match="luck"):
        study.trial(row, row["replicate"], "moody")
    figure = Figure()
    ax = dsurv.plot.boxes(results, "fp", ax=figure.subplots())
    assert "dies (1 failed)" in [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 4}, "seed"),
        ({"fixed": {"coef": [1, -2], "p": 5}}, "fixed arguments"),
        ({"measures": ["fp"]}, "measures"),
        ({"methods": {"lasso": HazardLasso(baseline=dsurv.PSpline(5))}}, "method 'lasso'"),
        ({"scenarios": {"n": [60], "link": ["logit"]}}, "scenarios' keys"),
    ],
)
def test_a_folder_with_another_study_is_refused(expected, change, message):
    before = {path: path.read_bytes() for path in expected.path.iterdir()}
    with pytest.raises(ValueError, match=f"differs in its {message}"):
        small(**change).run(expected.path)
    assert before == {path: path.read_bytes() for path in expected.path.iterdir()}


@pytest.mark.slow
def test_a_folder_that_is_being_written_is_refused(expected, toml):
    with folder.writing(
        expected.path, folder.read_manifest(expected.path), folder.stamp(expected.path)
    ):
        run = subprocess.run(
            command("study", toml, "--out", expected.path), capture_output=True, text=True
        )
    assert run.returncode == 2
    assert "Another run is writing" in run.stderr


def test_damage_is_reported(expected, tmp_path):
    out = shutil.copytree(expected.path, tmp_path / "out")
    lines = (out / "replicates.csv").read_text().splitlines(keepends=True)
    (out / "replicates.csv").write_text("".join([*lines[:3], "nonsense\n", *lines[3:]]))
    with pytest.raises(ValueError, match=r"replicates\.csv is damaged"):
        small().run(out)
    (out / "replicates.csv").write_text("".join([*lines[:3], *lines[9:], lines[3][:20]]))
    assert_same(small().run(out, n_jobs=None), expected)
    (out / "study.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(ValueError, match="has format 3"):
        Results(out)


def test_format_1_still_opens_and_draws_the_same_data():
    results = Results(HERE / "fixtures/study-format-1")
    stored = pd.read_csv(results.path / "summary.csv")
    assert_allclose(results.summary()[["mean", "sd"]], stored[["mean", "sd"]])
    row = results.replicates().iloc[-1]
    assert small().draw(row, row["replicate"]).X[0, 0] == pytest.approx(row["first_value"])


def test_summaries_against_pandas(expected, monkeypatch):
    monkeypatch.setattr(folder, "_CHUNK_ROWS", 7)
    rows = pd.read_csv(expected.path / "replicates.csv")
    wide = rows.pivot(index=["n", "replicate"], columns="method", values="mse_beta")
    for table, values in [
        (expected.summary().query("method == 'boosting'"), wide["boosting"]),
        (expected.differences("lasso"), wide["boosting"] - wide["lasso"]),
    ]:
        found = table[table["measure"] == "mse_beta"][["mean", "sd", "mcse", "replicates"]]
        assert_allclose(found, values.groupby("n").agg(["mean", "std", stats.sem, "size"]))
    assert expected.latex(["mse_beta"]).splitlines()[2] == r"n & method & mse\_beta \\"
    ax = dsurv.plot.by_scenario(expected, "mse_beta", "n", ax=Figure().subplots())
    assert_allclose(ax.lines[0].get_ydata().astype(float), wide["lasso"].groupby("n").mean())


def test_each_measure_by_hand(tmp_path):
    names = [*dsurv.study.measures.MEASURES, "estimate_1", "bias_1", "coverage_1", "selected_4"]
    methods = {
        "plain": HazardRegression(),
        "piped": make_pipeline(StandardScaler(), HazardLasso()),
        "halved": After("plain", lambda model: model.coef_ / 2),
        "guess": lambda X, y, random_state: {
            "coef": random_state.random(5),
            "lower": np.zeros(5),
            "upper": np.ones(5),
        },
    }
    study = small(
        methods=methods,
        measures=[*names, {("rows", "events"): lambda t: (len(t.draw.y), t.draw.y["event"].sum())}],
    )
    rows = study.run(tmp_path, 1, n_jobs=None).replicates().query("n == 90").set_index("method")
    trial = study.trial({"n": 90}, 0, "plain")
    draw, test = trial.draw, trial.test
    model = HazardRegression().fit(draw.X, draw.y)
    error, table = model.coef_ - draw.coef, model.summary()
    covered = ((table["lower"] < draw.coef) & (draw.coef < table["upper"])).to_numpy()
    by_hand = {
        "mse_beta": np.sum(error**2),
        "mse_gamma": np.sum((model.baseline_ + 2) ** 2),
        "bias": (error[0] - error[1]) / 2,
        "coverage": covered.mean(),
        "width": np.mean(table["upper"] - table["lower"]),
        "selected": 5,
        "fp": 3,
        "fn": 0,
        "exact": 0,
        "c_index": model.score(test.X, test.y),
        "brier": metrics.integrated_brier_score(
            test.y, model.predict_survival(test.X), model.times_
        ),
        "deviance": metrics.predictive_deviance(test.y, model.predict_hazard(test.X)),
        "estimate_1": model.coef_[1],
        "bias_1": error[1],
        "coverage_1": float(covered[1]),
        "selected_4": 1,
        "rows": 90,
        "events": draw.y["event"].sum(),
    }
    assert rows.loc["plain", list(by_hand)].to_dict() == pytest.approx(by_hand)
    assert not np.array_equal(test.X, draw.X)
    assert (rows["error"] == "").all()
    assert rows.loc["halved", "estimate_1"] == model.coef_[1] / 2
    assert rows.loc["halved", "c_index"] == by_hand["c_index"]
    assert rows.loc["guess", ["coverage", "estimate_1"]].tolist() == [
        0.8,
        study.trial({"n": 90}, 0, "guess").coef[1],
    ]
    lasso = HazardLasso().fit(draw.X, draw.y)  # whose fit does not depend on the columns' scale
    assert rows.loc["piped", "mse_beta"] == pytest.approx(np.sum((lasso.coef_ - draw.coef) ** 2))
    assert rows.loc["piped", "selected"] == np.count_nonzero(lasso.coef_)


def test_a_method_cannot_spoil_the_draw_for_the_next(expected, tmp_path):
    def vandal(X, y, draw):
        X[:], y["time"], draw.coef[:] = 0, 1, 9
        return np.zeros(5)

    results = small(methods={"vandal": vandal, "lasso": HazardLasso()}).run(tmp_path, n_jobs=None)
    mine, theirs = (
        run.replicates().query("method == 'lasso'")["mse_beta"] for run in (results, expected)
    )
    assert mine.tolist() == theirs.tolist()


def test_the_example_with_a_users_own_code_and_data(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_methods.py").write_text("def flat(X, y, level):\n    return [level] * 3\n")
    pd.DataFrame({"age": np.arange(30) / 10, "site": list("abc") * 10}).to_csv(
        tmp_path / "x.csv", index=False, sep=";"
    )
    text = (
        EXAMPLE.read_text()
        .replace("p = 20", 'data = { csv = "x.csv", sep = ";" }')
        .replace("correlation = [0, 0.4, 0.8]", "")
    )
    text = text.replace(', "c_index"', "") + '[methods.flat]\nuse = "my_methods:flat"\nlevel = 1\n'
    (tmp_path / "study.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    results = dsurv.read_study(tmp_path / "study.toml").run(tmp_path / "out", 2, n_jobs=None)
    assert results.counts() == {"done": 16, "failed": 0, "warned": 0, "missing": 0}
    assert results.table().loc[(200, "flat"), "mse_beta"] == "2.780 (0.000)"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed = 1", "sede = 1", "sede is unknown"),
        ("seed = 1", 'seed = "one"', "seed must be"),
        ("seed = 1", "seed = ", "line 3"),
        ("replicates = 200", "replicates = 0", "replicates must be"),
        ('"design"', '"desing"', "generator is 'desing'"),
        ('"bias"', '"bais"', "measures holds 'bais'"),
        ("p = 20", "q = 20", "fixed.q is unknown"),
        ("p = 20", "p = 20\nreplicates = 5", "fixed.replicates is misplaced"),
        ("p = 20", "n = 20", "scenarios.n is in fixed too"),
        ("p = 20", 'data = { csv = "absent.csv" }', "fixed.data"),
        ("coef = [0.8, -0.5, 0.3]", "", "'coef'"),
        ("n = [200, 500]", "n = 200", "scenarios.n must be a list"),
        ("n = [200, 500]", "n = [200, 200]", "scenarios holds one scenario twice"),
        ("0.4, 0.8]", "0.4, 8]", "correlation must be"),
        ('use = "HazardRegression"', "", "methods.regression.use is missing"),
        ('"HazardRegression"', '"Regression"', "methods.regression.use is 'Regression'"),
        ('"HazardRegression"', '"absent:Model"', "methods.regression.use .* cannot be imported"),
        ('alpha = "bic"', 'alhpa = "bic"', "methods.lasso_bic.alhpa is unknown"),
        ('alpha = "bic"', 'alpha = "BIC"', "methods.lasso_bic.alpha must be"),
        ("penalty = 5", "penalty = -5", "methods.lasso_bic.baseline: penalty must be"),
        ("[methods.regression]", '[methods."=cmd"]', "methods holds '=cmd'"),
    ],
)
def test_a_mistake_in_the_file_is_named_before_any_work(tmp_path, capsys, old, new, message):
    assert old in EXAMPLE.read_text()
    (tmp_path / "study.toml").write_text(EXAMPLE.read_text().replace(old, new))
    assert main(["study", str(tmp_path / "study.toml"), "--out", str(tmp_path / "out")]) == 2
    assert re.search(message, capsys.readouterr().err)
    assert not (tmp_path / "out").exists()


OWN_CLASS = """
import logging
import numpy as np

class Own:
    def __init__(self, level):
        super().__init__()
        self._level, self._log, self._itself = level, logging.getLogger("own"), self

    def fit(self, X, y):
        self.coef_ = np.full(5, self._level) * 1
"""


@pytest.mark.slow
def test_own_code_is_known_again_in_a_second_run_and_a_new_process(tmp_path):
    script = f"""{OWN_CLASS}
import dsurv
wrap = lambda model, *rest: lambda X, y: (rest, model.fit(X, y))[1]
methods = dict(own=Own(1), held=wrap(dsurv.HazardLasso(), object(), set("abc")))
study = dsurv.Study(fixed=dict(n=60, coef=[1], p=5), methods=methods)
print([study.run("out", count, n_jobs=None).counts()["done"] for count in (1, 2)][1])
"""
    for _ in range(2):
        assert int(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)) == 4


def test_paths_and_dates_tell_scenarios_apart(tmp_path):
    study = small(
        generator=lambda source, random_state: dsurv.simulate.design(60, [1], random_state=0),
        fixed={},
        scenarios={"source": [Path("a"), Path("b"), date(2020, 1, 1), date(2020, 1, 2)]},
        methods={"own": lambda X, y: [1]},
    )
    sources = study.run(tmp_path, 1, n_jobs=None).replicates()["source"]
    assert sources.tolist() == ["a", "b", "2020-01-01", "2020-01-02"]


def test_an_empty_answer_is_a_failure_and_a_partial_mean_is_starred(tmp_path):
    methods = {
        "gaps": lambda X, y: np.full(5, np.nan),
        "nothing": lambda X, y: None,
        "misnamed": lambda X, y: {"beta": np.ones(5)},
    }
    results = small(methods=methods).run(tmp_path / "a", 1, n_jobs=None)
    assert results.counts()["failed"] == 6
    assert results.replicates()["fp"].isna().all()
    measures = {"some": lambda t: 1 if t.draw.X[0, 0] > 0 else np.nan, "all": lambda t: 1}
    study = small(methods={"misnamed": methods["misnamed"]}, measures=["coverage", measures])
    table = study.run(tmp_path / "b", n_jobs=None).table(digits=0)
    assert table.values.tolist() == [["", "1 (0)*", "1 (0)"]] * 2


def test_a_series_is_read_by_its_names():
    def backwards(X, y):
        coef = pd.Series({"b": 2.0, "a": 1.0})
        return {"coef": coef, "lower": coef - 1, "upper": coef + 1}

    data = pd.DataFrame({"a": [0.0, 1, 2], "b": [1.0, 0, 1]})
    methods = {"dict": backwards, "part": lambda X, y: pd.Series({"b": 2.0})}
    study = small(fixed={"coef": [1, -1], "data": data}, methods=methods)
    trial = study.trial({"n": 60}, 0, "dict")
    assert_allclose([trial.coef, *trial.interval], [[1, 2], [0, 1], [2, 3]])
    assert_allclose(study.trial({"n": 60}, 0, "part").coef, [0, 2])


def test_an_after_or_a_subclass_cannot_spoil_the_next(expected, tmp_path):
    class Vandal(HazardLasso):
        def fit(self, X, y):
            X *= 2
            return super().fit(X, y)

    def wipe(model):
        model.coef_[:] = 0
        return model

    methods = {
        "vandal": Vandal(),
        "lasso": HazardLasso(),
        "wiped": After("lasso", wipe),
        "same": After("lasso", lambda model: model),
    }
    rows = small(methods=methods).run(tmp_path, 2, n_jobs=None).replicates()
    wanted = expected.replicates().query("method == 'lasso' and replicate < 2")
    assert rows.query("method == 'same'")["mse_beta"].tolist() == wanted["mse_beta"].tolist()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda lines: b"".join([*lines, lines[-1]]), "a fit twice"),
        (lambda lines: b"".join([*lines, lines[1]]), "a fit twice"),
        (lambda lines: b"".join(lines).replace(b"\n", b"\r"), "line feed"),
        (lambda lines: lines[0] + b"".join(lines[1:]).replace(b"\n", b"\r"), "line feed"),
    ],
)
def test_a_spoilt_file_is_refused_and_kept(expected, tmp_path, monkeypatch, spoil, message):
    monkeypatch.setattr(folder, "_CHUNK_ROWS", 10)
    out = shutil.copytree(expected.path, tmp_path / "out")
    file = out / "replicates.csv"
    file.write_bytes(spoilt := spoil(file.read_bytes().splitlines(keepends=True)))
    for use in (
        Results(out).summary,
        partial(small().run, out, n_jobs=None),
        partial(dsurv.merge_results, tmp_path / "merged", [out]),
    ):
        with pytest.raises(ValueError, match=message):
            use()
    assert file.read_bytes() == spoilt
    file.write_bytes(spoilt[:10])
    assert small().run(out, 1, n_jobs=None).counts()["done"] == 4


def test_absent_keys_and_lists_in_tables_and_plots(tmp_path):
    scenarios = [{"coef": [1, 0]}, {"coef": [1, 1], "censored_share": 0.6}]
    study = small(fixed={"n": 60}, scenarios=scenarios, methods={"lasso": HazardLasso()})
    results = study.run(tmp_path, 2, n_jobs=None)
    assert results.table().index.tolist() == [("[1, 0]", "-", "lasso"), ("[1, 1]", 0.6, "lasso")]
    assert "nan" not in results.latex()
    for where, shown in [({"coef": [1, 1]}, "0.6"), ({"censored_share": None}, "[1, 0]")]:
        ax = dsurv.plot.boxes(results, "fp", where=where, ax=Figure().subplots())
        assert [text.get_text() for text in ax.get_xticklabels()] == [shown]


def test_generators_and_splitters_are_reproducible(tmp_path):
    generator, splitter = np.random.default_rng(0), KFold(3, shuffle=True)
    methods = {
        "generator": HazardBoosting(cv=3, random_state=generator),
        "splitter": HazardBoosting(cv=splitter),
    }
    study = small(methods=methods)
    assert_same(*(study.run(tmp_path / name, 3, n_jobs=None) for name in "ab"))
    assert Results(tmp_path / "a").counts()["failed"] == 0
    assert (generator.random(), splitter.random_state) == (np.random.default_rng(0).random(), None)


def test_a_censored_share_out_of_reach_is_reported(tmp_path):
    with pytest.warns(UserWarning, match="censored_share cannot be reached"):
        small(scenarios={"n": [200], "censored_share": [0.05]}).run(tmp_path, 1, n_jobs=None)


@pytest.mark.slow
@posix
def test_shards_killed_at_random_moments_merge_into_the_unbroken_study(toml, tmp_path):
    out, rng, count = tmp_path / "out", np.random.default_rng(0), 60
    for part in (1, 2):
        arguments = ["study", toml, "--out", out, "--replicates", count, "--shard", f"{part}/2"]
        file = out / f"shard-{part}-of-2/replicates.csv"
        for size in np.sort(rng.integers(0, 12_000, 2)):
            with subprocess.Popen(
                command(*arguments, "--jobs", 1), stderr=subprocess.DEVNULL
            ) as run:
                while run.poll() is None and not (file.exists() and file.stat().st_size > size):
                    time.sleep(0.002)
                run.kill()
        small().run(out, count, n_jobs=None, shard=(part, 2))
    assert_same(dsurv.merge_results(out), small().run(tmp_path / "whole", count, n_jobs=None))


def test_a_pipeline_is_measured_in_the_units_of_x_if_it_is_linear():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 3)) * [1, 50, 1e-3] + 1e4)
    methods = {
        "plain": HazardRegression(),
        "turned": make_pipeline(StandardScaler(), PCA(), HazardRegression()),
        "bent": make_pipeline(StandardScaler(), FunctionTransformer(np.tanh), HazardRegression()),
    }
    fixed = {"coef": [0.5, -0.01], "data": data.add_prefix("x"), "baseline": -4902.0}
    plain, turned, bent = (
        small(fixed=fixed, methods=methods).trial({"n": 90}, 0, x) for x in methods
    )
    assert_allclose(turned.coef, plain.coef, rtol=1e-5)
    with pytest.raises(dsurv.study.trial.NotApplicable):
        _ = bent.coef


def test_a_search_gives_its_best_estimates():
    search = GridSearchCV(HazardLasso(), {"alpha": [0.01, 0.1]}, cv=2)
    trial = small(methods={"search": search}).trial({"n": 90}, 0, "search")
    assert_allclose(trial.coef, trial.model.best_estimator_.coef_)


@pytest.mark.slow
def test_a_cluster_that_cannot_work_says_so(toml, tmp_path, monkeypatch, capsys):
    distributed = pytest.importorskip("distributed")
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "only_here.py").write_text("def flat(X, y):\n    return [0] * 5\n")
    toml.write_text(TOML + 'methods.flat = { use = "only_here:flat" }')
    with distributed.LocalCluster(n_workers=1, **options) as cluster:
        address = cluster.scheduler_address
        assert main(["study", str(toml), "--out", str(tmp_path / "a"), "--scheduler", address]) == 2
    assert "cannot load the study: No module named 'only_here'" in capsys.readouterr().err
    with distributed.LocalCluster(n_workers=0, **options) as cluster, warnings.catch_warnings():
        warnings.filterwarnings("error", "The Dask scheduler")
        with pytest.raises(UserWarning, match="no workers"):
            small().run(tmp_path / "b", scheduler=cluster.scheduler_address)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"methods": {"own": lambda X: 0}}, r"own cannot be called with \(X, y\)"),
        ({"methods": {"own": lambda X, y, level: 0}}, "'level'"),
        ({"methods": {"a": HazardLasso(), "b": After("a", 3)}}, "b's function cannot"),
        ({"methods": {"a": HazardLasso(), "b": After("a", lambda X, y: 0)}}, "b's function"),
        ({"methods": {"a": HazardLasso(), "b": After(["a"], abs)}}, "not listed before"),
        ({"methods": {"NA": HazardLasso()}}, "missing value"),
        ({"generator": lambda **given: given["absent"]}, "KeyError: 'absent'"),
    ],
)
def test_a_mistake_in_own_code_is_named_before_any_work(tmp_path, change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        small(**change).run(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_command_fails_if_every_fit_does(toml, tmp_path):
    toml.write_text(TOML.partition("methods")[0] + 'methods.own = { use = "operator:getitem" }')
    assert main(["study", str(toml), "--out", str(tmp_path / "out"), "--replicates", "1"]) == 1


def test_the_order_of_the_keys_changes_nothing(tmp_path):
    first = small(scenarios={"n": [60], "link": ["logit"]})
    second = small(scenarios={"link": ["logit"], "n": [60]})
    whole = first.run(tmp_path / "whole", 2, n_jobs=None)
    first.run(tmp_path / "a", 1, n_jobs=None)
    assert_same(second.run(tmp_path / "a", 2, n_jobs=None), whole)
    for part, study in enumerate([first, second], 1):
        study.run(tmp_path / "b", 2, n_jobs=None, shard=(part, 2))
    assert_same(dsurv.merge_results(tmp_path / "b"), whole)
    for name in "ab":
        assert pd.read_csv(tmp_path / name / "replicates.csv")["n"].tolist() == [60] * 4


@pytest.mark.slow
@posix
def test_a_worker_whose_parent_died_while_it_started_ends():
    script = "import time; from dsurv.study.timeouts import follow; follow(-1); time.sleep(20)"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (run.returncode, run.stderr) == (1, b"")
