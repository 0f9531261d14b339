"""Reads a study, or a search for a sample size, from a TOML file."""

import sys
import tomllib
from collections.abc import Callable
from functools import partial
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

import dsurv
from dsurv.data.checks import MAX_OUTPUT, check_count, listed
from dsurv.study.definition import Study, check_arguments
from dsurv.study.input_tables import read_table
from dsurv.study.power import SampleSize, sample_size

_MAX_BYTES = 10**7
_PLAIN_KEYS = (
    "seed",
    "replicates",
    "max_replicates",
    "timeout",
    "generator",
    "measures",
    "unchecked",
)


def read_study(path: str | PathLike[str]) -> Study:
    """Read a study file. It can run any code, so take it only from someone you trust."""
    return _read(Path(path), _Reader.study)


def run_power_file(path: Path, n_jobs: int) -> SampleSize:
    """Its keys are the arguments of `sample_size`."""
    return _read(path, partial(_Reader.sample_size, n_jobs=n_jobs))


def _read[Made](file: Path, make: Callable[[_Reader, dict[str, Any]], Made]) -> Made:
    try:
        if file.stat().st_size > _MAX_BYTES:
            raise ValueError(
                f"It is past the limit of {_MAX_BYTES:,} bytes. Put data in a CSV file."
            )
        settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        return make(_Reader(file.resolve().parent), settings)
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{file} is not UTF-8 text, which TOML must be. Save it as UTF-8."
        ) from error
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{file}: {error}") from error


class _Reader:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def study(self, settings: dict[str, Any]) -> Study:
        check_arguments(Study, settings, "")
        for table in ("fixed", "scenarios", "methods"):  # a key below a [table] belongs to it
            for key in _table(settings.get(table)).keys() & _PLAIN_KEYS:
                raise ValueError(f"{table}.{key} is misplaced. Move {key} above the first [table].")
        if not _table(settings.get("methods")):
            raise ValueError(
                "methods is missing. Add a table such as [methods.lasso], with use = 'HazardLasso'."
            )
        check_count("replicates", settings.get("replicates", 1), 1, MAX_OUTPUT)
        for name, method in settings["methods"].items():
            settings["methods"][name] = self.method(f"methods.{name}", method)
        if "generator" in settings:
            settings["generator"] = self.find("generator", settings["generator"], dsurv.simulate)
        if isinstance(settings.get("measures"), list):
            settings["measures"] = [self.measure(name) for name in settings["measures"]]
        for key in {"fixed", "scenarios"} & set(settings):
            settings[key] = self.value(key, settings[key])
        return Study(**settings)

    def sample_size(self, settings: dict[str, Any], n_jobs: int) -> SampleSize:
        check_arguments(sample_size, settings, "")
        if "generator" in settings:
            settings["generator"] = self.find("generator", settings["generator"], dsurv.simulate)
        if "method" in settings:
            settings["method"] = self.method("method", settings["method"])
        if "pilot" in settings:
            if not isinstance(settings["pilot"], str):
                raise TypeError("pilot must be a saved model's file name, in quotes.")
            settings["pilot"] = dsurv.load(self.folder / settings["pilot"])
        settings["fixed"] = self.value("fixed", settings.get("fixed"))
        settings.setdefault("n_jobs", n_jobs)
        return sample_size(**settings)

    def method(self, key: str, given: Any) -> Any:
        if "use" not in _table(given):
            raise ValueError(
                f"{key}.use is missing. It names the method, as in use = 'HazardLasso'."
            )
        return self.value(key, given)

    def measure(self, given: Any) -> Any:
        if isinstance(given, str) and ":" in given:
            return {given.rpartition(":")[2]: self.find("measures", given, dsurv)}
        return given

    def value(self, key: str, given: Any) -> Any:
        """Tables with `use` become objects, and tables with `csv` become DataFrames."""
        if isinstance(given, list):
            return [self.value(key, item) for item in given]
        if not isinstance(given, dict):
            return given
        options = {name: self.value(f"{key}.{name}", item) for name, item in given.items()}
        if "use" in options:
            target = self.find(f"{key}.use", options.pop("use"), dsurv)
            call = target if isinstance(target, type) else partial(partial, target)
        elif "csv" in options:
            target, call = pd.read_csv, partial(self.table, options.pop("csv"))
        else:
            return options
        check_arguments(target, options, f"{key}.")
        try:
            return call(**options)
        except (TypeError, ValueError, OSError) as error:
            raise ValueError(f"{key}: {error}") from error

    def table(self, name: str, **options: Any) -> pd.DataFrame:
        if not isinstance(name, str):
            raise TypeError(f"csv must be a file's name in quotes, not {name!r}.")
        if in_parts := sorted({"chunksize", "iterator"} & set(options)):
            raise ValueError(f"The table is read whole, so leave out {listed(in_parts)}.")
        return read_table(self.folder / name, options)

    def find(self, key: str, name: Any, home: Any) -> Any:
        """One of `home`'s names, or else "module:name", whose module may lie beside the file."""
        if not isinstance(name, str):
            raise TypeError(f"{key} must be a name in quotes, not {name!r}.")
        module, _, attribute = name.rpartition(":")
        if not module:
            if name not in home.__all__:
                raise ValueError(
                    f"{key} is {name!r}, which {home.__name__} lacks. "
                    "Write others as 'module:name'."
                )
            return getattr(home, name)
        if (self.folder / f"{module}.py").is_file() and str(self.folder) not in sys.path:
            sys.path.insert(0, str(self.folder))  # it stays, as the workers import it too
        try:
            found = getattr(import_module(module), attribute)
        except Exception as error:
            raise ValueError(f"{key} is {name!r}, which cannot be imported: {error}") from error
        if not callable(found):
            raise TypeError(f"{key} is {name!r}, which is no class or function.")
        return found


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
