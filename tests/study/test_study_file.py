"""Damaged study files give a study or a clear error. As a script, it tries as many as given."""

import copy
import inspect
import json
import re
import sys
import tempfile
import tomllib
import warnings
from collections import Counter
from datetime import date, time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from awkward import is_clear, pick

import dsurv
from dsurv import simulate
from dsurv.cli import main

TEXT = """\
seed = 1
replicates = 2
generator = "design"
measures = ["mse_beta", "fp", "c_index", "bias_0"]

[fixed]
coef = [0.8, -0.5]
p = 3
censored_share = 0.4

[scenarios]
n = [30]
correlation = [0, 0.4]

[methods.lasso]
use = "HazardLasso"
alpha = 0.05
baseline = { use = "PSpline", penalty = 5 }
"""
SIGNS = b"[]{}=,.\"'#:-+_e019 \n\r\t\\\x00\xff"
KEYS = [
    *["seed", "replicates", "generator", "measures", "fixed", "scenarios", "methods", "use", "csv"],
    *["n", "p", "coef", "data", "covariates", "baseline", "n_periods", "n_causes", "structure"],
    *["change", "late_entry", "frailty_sd", "cluster_size", "cluster_column", "recurrent", "link"],
    *["censoring", "prevalence", "alpha", "formula", "groups", "cv", "n_jobs", "method", ""],
]
VALUES = [
    *[0, 1, -1, 2.5, 10**12, 10**400, 1e308, -1e308, float("nan"), float("inf"), True],
    *["", "x", "=1", "a\nb", ":", "dsurv:", "dsurv:__version__", "builtins:dict", "math:sqrt"],
    *["rows.csv", "categorical", "bere_design", "aalen_design", "covariates", "Draw"],
    *dsurv.__all__,
    *[date(2020, 1, 1), time(12), [], [[]], [1, "a"], [[1], [1, 2]], [[1, 2], [3, 4]], [{}], {}],
    *[{"csv": "rows.csv"}, {"csv": "absent.csv"}, {"csv": 1}, {"use": "PerPeriod"}],
    *[{"csv": "rows.csv", "chunksize": 1}, {"csv": "rows.csv", "index_col": 9}, [{"n": 20}]],
]


def as_toml(value):
    if isinstance(value, dict):
        return f"{{{', '.join(f'{as_toml(k)} = {as_toml(v)}' for k, v in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    return json.dumps(value) if isinstance(value, str | bool) else str(value)


def mutated_bytes(rng):
    content = bytearray(TEXT.encode())
    for _ in range(rng.integers(1, 3)):
        at, other = rng.integers(len(content), size=2)
        new = pick(rng, b"", bytes([pick(rng, *SIGNS)]), content[other : other + 20])
        content[at : at + pick(rng, 0, 1, 1, 20)] = new
    return bytes(content)


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


def edited_settings(rng):
    settings = tomllib.loads(TEXT)
    for _ in range(rng.integers(1, 3)):
        holder = pick(rng, *containers(settings), *containers(settings.get("fixed")))
        keys = list(holder if isinstance(holder, dict) else range(len(holder)))
        edit, value = pick(rng, "add", "change", "change", "drop"), pick(rng, *VALUES)
        if edit == "add" and isinstance(holder, dict):
            holder[pick(rng, *KEYS)] = copy.deepcopy(value)
        elif keys and edit == "drop":
            del holder[pick(rng, *keys)]
        elif keys:
            holder[pick(rng, *keys)] = copy.deepcopy(value)
    return "\n".join(f"{as_toml(key)} = {as_toml(item)}" for key, item in settings.items()).encode()


def outcome(seed, folder):
    rng, file = np.random.default_rng(seed), folder / "study.toml"
    file.write_bytes(pick(rng, mutated_bytes, edited_settings, edited_settings)(rng))
    (folder / "rows.csv").write_text("a,b,c\n1,0,2\n2,1,0\n0,1,5\n")
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", "censored_share cannot be reached")
        try:
            dsurv.read_study(file).run(folder / str(seed), 1, n_jobs=None).table()
        except Exception as error:
            return "refused" if is_explained(error) else f"seed {seed}: {error!r}"
    return "ran"


def is_explained(error):
    """The command reports a ValueError, and its reason must not be an accident in our code."""
    if type(error) is not ValueError:
        return False
    while is_clear(error) and error.__cause__ is not None:
        if re.match("pandas cannot read|.* cannot be imported|.* rows of one length", str(error)):
            return True
        names_its_key = re.match(r"(methods|fixed|scenarios)\.\S*: ", str(error))
        error = error.__cause__
        if names_its_key and error.__traceback__.tb_next is None:  # a built-in class's own refusal
            return True
    return is_clear(error) or isinstance(error, tomllib.TOMLDecodeError | UnicodeDecodeError)


@pytest.mark.slow
def test_damaged_files_run_or_are_refused(tmp_path):
    assert {outcome(seed, tmp_path) for seed in range(300)} == {"ran", "refused"}


@pytest.mark.parametrize(
    ("generator", "given"),
    [
        (simulate.design, {"coef": [1, 0.5]}),
        (simulate.design, {"coef": [1, 0.5], "data": np.eye(2)}),
        (simulate.bere_design, {}),
        (simulate.aalen_design, {}),
        (simulate.bere_cohort, {}),
    ],
)
def test_generators_draw_or_refuse_whatever_a_file_can_hold(generator, given):
    unclear, table = [], pd.DataFrame(np.eye(2))
    for name in inspect.signature(generator).parameters:
        for value in [*VALUES, table, [table, 1], dsurv.PerPeriod()]:
            try:
                generator(**{"n": 20} | given | {name: value})
            except Exception as error:
                unclear += [] if is_clear(error) else [(name, value, error)]
    assert unclear == []


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ('{ csv = "absent.csv" }', "fixed.data: pandas cannot read 'absent.csv'"),
        ('{ csv = "study.toml", chunksize = 1 }', "leave out 'chunksize'"),
        ("{ csv = 1 }", "csv must be a file's name"),
        ("[" * 5000 + "]" * 5000, "study.toml: .*(recursion|nested)"),
        ("1\n#" + " " * 10**7, "limit of 10,000,000 bytes"),
    ],
    ids=["absent", "in parts", "no name", "deep", "long"],
)
def test_the_command_says_what_is_wrong(tmp_path, capsys, value, message):
    file = tmp_path / "study.toml"
    file.write_text(TEXT.replace("p = 3", f"data = {value}"))
    assert main(["study", str(file), "--out", str(tmp_path / "out")]) == 2
    assert re.search(message, capsys.readouterr().err)
    assert not (tmp_path / "out").exists()


ROWS = [f"{k / 4},{k % 3:02}" for k in range(12)]


def read_table(folder, lines, options=""):
    (folder / "x.csv").write_text("\n".join(lines))
    (folder / "study.toml").write_text(
        TEXT.replace("p = 3", f'data = {{ csv = "x.csv"{options} }}')
    )
    return dsurv.read_study(folder / "study.toml").fixed["data"]


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("age,site", "{1}", ""),
        (",age,site", "{0},{1}", ""),  # pandas
        ('"","age","site"', '"{0}0",{1}', ""),  # R, of a subset
        ("age,site", "r{0},{1}", ""),  # R's write.table
        ("rownames,age,site", "{0},{1}", ""),
        ("age,site,", "{1},", ""),
        ("age, site", "{1}", ""),
        ("age,site", "{1},", ""),
        ("age,site", "{1}\n,", ""),
        ("id,age,site", "{0},{1}", ', index_col = "id"'),
    ],
)
def test_a_table_is_read_as_it_was_meant(tmp_path, header, row, options):
    table = read_table(
        tmp_path, [header, *(row.format(*pair) for pair in enumerate(ROWS))], options
    )
    assert list(table) == ["age", "site"]
    assert table["age"].tolist() == [k / 4 for k in range(12)]
    assert table["site"].cat.categories.tolist() == ["00", "01", "02"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["age;site", *(row.replace(",", ";").replace(".", ",") for row in ROWS)], 'sep = ";"'),
        (["age;site", "1;2", "1,5;2,5"], 'sep = ";"'),
        (["age\tsite", *(row.replace(",", "\t") for row in ROWS)], "Add sep"),
        (["id,age,site", *(f"{k},{row}" for k, row in enumerate(ROWS, 1))], "numbers the rows"),
        (["X,age,site", *(f"{3 * k},{row}" for k, row in enumerate(ROWS))], "numbers the rows"),
        ([",age", "a,1", "a,2"], "has no name"),
    ],
)
def test_an_ambiguous_table_is_refused_by_its_cause(tmp_path, lines, message):
    with pytest.raises(ValueError, match=f"fixed.data: .*{message}"):
        read_table(tmp_path, lines)


def test_a_study_is_summarised_once_until_its_results_change(tmp_path, monkeypatch):
    (tmp_path / "study.toml").write_text(TEXT)
    study = dsurv.read_study(tmp_path / "study.toml")
    results = study.run(tmp_path / "out", 1, n_jobs=None)
    with monkeypatch.context() as patch:
        patch.delattr("dsurv.study.folder.read_chunks")
        assert len(results.table()) == results.counts()["done"] == 2
    study.run(tmp_path / "out", 2, n_jobs=None)
    assert results.counts()["done"] == 4
    assert set(results.summary()["replicates"]) == {2}


if __name__ == "__main__":
    tally = Counter()
    for seed in range(int(sys.argv[1])):
        with tempfile.TemporaryDirectory() as scratch:
            tally[outcome(seed, Path(scratch))] += 1
    print(*(f"{count:6} {found}" for found, count in tally.most_common()), sep="\n")
    sys.exit(set(tally) != {"ran", "refused"})
