"""The archives in DSURV_DIST, which the scripts in .ci build, and what they install."""

import os
import platform
import re
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from importlib import machinery, metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MAIN_JOB = """
import sys
import dsurv

assert dsurv.__file__.startswith(sys.prefix), dsurv.__file__
students = dsurv.simulate.bere_cohort(random_state=0)
y = dsurv.make_target(students.age, students.drank, entry=9)
for kind in (dsurv.HazardLasso, dsurv.HazardBoosting, dsurv.HazardRegression, dsurv.AalenRidge):
    model = kind(formula="gender + drinking_peers").fit(students, y)
    assert model.score(students, y) > 0.52
    assert 0 < model.predict_survival(students, [18]).mean() < 1
    assert len(model.summary()) >= 2
dsurv.show_config()
"""
TYPED_CALLER = """
import dsurv

reveal_type(dsurv.HazardLasso().fit([[1.0]], None).predict_survival([[1.0]]))
dsurv.lasso_path([[1.0]], None, n_alphas="many")
"""


def run(*command, folder, check=True):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert not (check and result.returncode), result.stdout + result.stderr
    return result.stdout


def archive(pattern):
    if "DSURV_DIST" not in os.environ:
        pytest.skip("no archives were built; run `make check-install`")
    (found,) = Path(os.environ["DSURV_DIST"]).glob(pattern)
    return found


def source_files():
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    listing = run("git", "ls-files", "--cached", "--others", "--exclude-standard", folder=ROOT)
    return {name for name in listing.splitlines() if not name.startswith(".git")}


def test_the_sdist_holds_the_sources_and_nothing_else():
    with tarfile.open(archive("*.tar.gz")) as sdist:
        names = {member.name.partition("/")[2] for member in sdist if member.isfile()}
    generated = {name for name in names if name.startswith("dsurv.egg-info/")}
    assert names - generated - {"PKG-INFO", "setup.cfg"} == source_files()


def test_the_wheel_holds_the_modules_and_their_types_and_nothing_else():
    with zipfile.ZipFile(archive("*.whl")) as wheel:
        names = {name for name in wheel.namelist() if not name.endswith("/")}
    sources = {name for name in source_files() if name.startswith("dsurv/")}
    compiled = {
        name.removesuffix(".pyx") + machinery.EXTENSION_SUFFIXES[0]
        for name in sources
        if name.endswith(".pyx")
    }
    shipped = {name for name in sources if re.fullmatch(r".*\.(pyi?|typed)|dsurv/\w+\.pxd", name)}
    assert {name for name in names if ".dist-info/" not in name} == shipped | compiled
    assert {"dsurv/py.typed", "dsurv/__init__.pxd"} <= names


def test_mypy_sees_the_installed_types(tmp_path):
    archive("*.whl")
    pytest.importorskip("mypy")
    pytest.importorskip("dsurv")
    check_types(sys.executable, tmp_path)


def check_types(python, folder):
    (folder / "caller.py").write_text(TYPED_CALLER)
    command = [sys.executable, "-m", "mypy", "--python-executable", python, "caller.py"]
    report = run(*command, folder=folder, check=False)
    assert re.search(r"Revealed type is .*ndarray.*float", report), report
    assert re.search(r'"n_alphas" to "lasso_path" has incompatible type "str"', report), report
    assert "Found 1 error" in report, report


@pytest.mark.installs
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_a_clean_environment_runs_the_main_job(source, tmp_path):
    wheel, sdist = archive("*.whl"), archive("*.tar.gz")
    requirement = {"wheel": wheel, "sdist": sdist, "git": f"git+{ROOT.as_uri()}"}[source]
    run(sys.executable, "-m", "venv", "clean", folder=tmp_path)
    programs = tmp_path / "clean" / ("Scripts" if os.name == "nt" else "bin")
    run(programs / "pip", "install", "--no-compile", requirement, folder=tmp_path)
    assert "instruction set" in run(programs / "python", "-c", MAIN_JOB, folder=tmp_path)
    study = ROOT / "examples" / "study.toml"
    run(programs / "dsurv", "study", study, "--out", "out", "--replicates", "2", folder=tmp_path)
    assert "lasso" in (tmp_path / "out" / "summary.csv").read_text()
    if source == "wheel":
        check_types(programs / "python", tmp_path)


def test_show_config(capsys):
    dsurv = pytest.importorskip("dsurv")
    from dsurv._core.kernels.dispatch import ACTIVE, SUPPORTED

    dsurv.show_config()
    facts = dict(
        re.split(r"  +", line, maxsplit=1) for line in capsys.readouterr().out.splitlines()
    )
    assert facts["dsurv"] == dsurv.__version__
    assert facts["Python"].endswith(platform.python_version())
    assert re.match(r"(gcc|clang|MSVC) \D*\d+", facts["compiler"])
    assert facts["instruction set"] == f"{ACTIVE} (supported: {', '.join(SUPPORTED)})"
    assert facts["BLAS"] != "unknown"
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for name in (requirement.partition(">")[0] for requirement in project["dependencies"]):
        assert facts[name] == metadata.version(name)
