"""A study: scenarios by methods by measures."""

import inspect
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from dsurv.data.checks import MAX_OUTPUT, check_choice, check_count, check_number, listed
from dsurv.simulate import design as default_generator
from dsurv.study.folder import read_manifest
from dsurv.study.identity import describe, label, scenario_id
from dsurv.study.manifest import BUILT_IN, RESERVED, Manifest
from dsurv.study.measures import Measure, built_in, spelt_out
from dsurv.study.replicate import After, Method, Plan, Replicate, Scenario
from dsurv.study.results import Results
from dsurv.study.runner import Extent, run_study
from dsurv.study.trial import Trial

MAX_SCENARIOS = 10_000
DEFAULT_MEASURES = ("mse_beta", "fp", "fn", "seconds")
_READ_AS_MISSING = r"NA|N/A|n/a|NaN|nan|None|NULL|null|<NA>|#NA|#N/A( N/A)?|1\.#(IND|QNAN)"


class Study:
    """Every method on every replicate of every scenario.

    Parameters
    ----------
    scenarios : dict of lists, or list of dicts
        Arguments for `generator`: every combination of the lists, or each dict as it is.
    methods : dict
        By name: an estimator, which is fitted to a copy of each draw; a function of (X, y), which
        may also ask for `random_state` and `draw`; or an `After`.
    measures : list
        Names of built-in measures, and dicts of your own: {name: function of a `Trial`}. A key may
        be a tuple of names, for a function that returns as many numbers.
    unchecked : list
        Measures that cannot repeat, such as your own timings. The rest must, for a run to resume.
    generator : function
        Called with a scenario's arguments and `random_state`; returns `X`, `y` and the truth.
    fixed : dict, optional
        Arguments that all scenarios share.
    seed : int
    replicates : int
        How many `run` does by default.
    timeout, mcse, max_replicates : optional
        The defaults of `run`.
    """

    def __init__(
        self,
        *,
        scenarios: Mapping[str, Any] | Sequence[Mapping[str, Any]] = ({},),
        methods: Mapping[str, Any],
        measures: Any = DEFAULT_MEASURES,
        unchecked: Sequence[str] = (),
        generator: Callable[..., Any] = default_generator,
        fixed: Mapping[str, Any] | None = None,
        seed: int = 0,
        replicates: int = 100,
        timeout: float | None = None,
        mcse: Mapping[str, float] | None = None,
        max_replicates: int = 100_000,
    ) -> None:
        if not callable(generator):
            raise TypeError(f"generator must be a function, not {generator!r}.")
        self.fixed, self.replicates = dict(_mapping("fixed", fixed or {})), replicates
        self.scenarios, self.timeout = _expand(scenarios), _check_timeout(timeout)
        self._namesakes = _Namesakes()
        shown = [self._namesakes.told_apart(varied) for varied in self.scenarios]
        functions, described = _read_measures(measures)
        self._plan = Plan(
            check_count("seed", seed, 0, 2**64 - 1),
            generator,
            [self._scenario(generator, *both) for both in zip(self.scenarios, shown, strict=True)],
            _read_methods(methods),
            functions,
            any(description != BUILT_IN for description in described.values()),
        )
        keys = list(dict.fromkeys(key for varied in self.scenarios for key in varied))
        for name in (*keys, *described):
            if name in RESERVED or (name in keys and name in described):
                raise ValueError(
                    f"A scenario's key or a measure is named {name!r}, which another column of "
                    "the results has."
                )
        labels = {
            scenario.id: [_label(key, varied.get(key)) for key in keys]
            for scenario, varied in zip(self._plan.scenarios, shown, strict=True)
        }
        if len(labels) < len(self.scenarios):
            raise ValueError("scenarios holds one scenario twice. Remove the repeat.")
        self._manifest = Manifest(
            seed=self._plan.seed,
            generator=describe(generator),
            fixed=describe(self.fixed),
            keys=[check_name("scenarios", key) for key in keys],
            scenarios=labels,
            methods={name: describe(method) for name, method in methods.items()},
            measures=described,
            unchecked=[
                check_choice("Each of unchecked", name, described)
                for name in np.atleast_1d(unchecked).tolist()
            ],
        )
        self._stored_ids: dict[str, str] = {}  # by which the last run's folder knows any scenario
        self.mcse, self.max_replicates = self._check_targets(mcse), _check_most(max_replicates)

    def run(
        self,
        out: str | PathLike[str],
        replicates: int | None = None,
        *,
        n_jobs: int | None = -1,
        scheduler: str | None = None,
        shard: tuple[int, int] | None = None,
        timeout: float | None = None,
        mcse: Mapping[str, float] | None = None,
        max_replicates: int | None = None,
        verbose: bool = False,
    ) -> Results:
        """Do whatever of the first `replicates` the folder `out` lacks, and return all it holds.

        Parameters
        ----------
        n_jobs : int or None
            Worker processes, -1 for one per core. None works in this process, which a method that
            crashes then takes with it.
        scheduler : str, optional
            The address of a Dask scheduler, whose workers are used instead.
        shard : (i, k), optional
            Do only the i-th of k parts, from 1, in the subfolder `shard-i-of-k`.
        timeout : float, optional
            A fit that takes more seconds, with its measures, is stopped and counts as a failure.
            Fits then run in a child process, even with `n_jobs=None`.
        mcse : dict, optional
            By measure, the Monte Carlo standard error that each of its means must reach. The run
            goes on past `replicates` until they do, or warns at `max_replicates`.
        verbose : bool
            Show progress and the time left.
        """
        extent = Extent(
            self.replicates if replicates is None else replicates,
            self.mcse if mcse is None else self._check_targets(mcse),
            self.max_replicates if max_replicates is None else _check_most(max_replicates),
        )
        plan = replace(self._plan, timeout=_check_timeout(timeout) or self.timeout)
        results = run_study(
            plan, self._manifest, Path(out), extent, n_jobs, scheduler, shard, verbose
        )
        self._stored_ids = read_manifest(results.path).stored_ids(self._manifest)
        return results

    def draw(self, scenario: Mapping[str, Any], replicate: int) -> Any:
        """A replicate's data again. `scenario` holds its arguments, or is a row of the results."""
        return self._replicate(scenario, replicate).draw

    def trial(self, scenario: Mapping[str, Any], replicate: int, method: str) -> Trial:
        """Fit one method to one replicate again, here, and let it raise what it raises."""
        check_choice("method", method, self._plan.methods)
        return self._replicate(scenario, replicate).trial(method)

    def _check_targets(self, mcse: Any) -> dict[str, float]:
        targets = {} if mcse is None else _mapping("mcse", mcse)
        for name in targets:
            check_choice("A key of mcse", name, self._manifest.measures)
        return {key: check_number(f"mcse.{key}", mcse[key], 0, above=True) for key in targets}

    def _replicate(self, given: Any, number: int) -> Replicate:
        count = check_count("replicate", number, 0, 2**62)
        if "scenario" in given:  # a folder may know it by another id
            name = given["scenario"]
            labels = {name: [given.get(key) for key in self._manifest.keys]}
            stored = replace(self._manifest, scenarios=labels, old_ids=[name])
            ids = self._stored_ids
            if name not in [*self._manifest.scenarios, *ids.values()]:
                ids = stored.stored_ids(self._manifest)
            wanted = next((ours for ours, theirs in ids.items() if theirs == name), name)
        else:
            shown = self._namesakes.told_apart(dict(given))
            wanted = self._scenario(self._plan.generator, dict(given), shown).id
            name = self._stored_ids.get(wanted, wanted)
        for scenario in self._plan.scenarios:
            if scenario.id == wanted:
                return Replicate(self._plan, scenario._replace(id=name), count)
        raise ValueError(f"The study has no scenario {dict(given)!r}.")

    def _scenario(
        self, generator: Callable[..., Any], varied: dict[str, Any], shown: dict[str, Any]
    ) -> Scenario:
        for key in varied:
            if key in self.fixed:
                raise ValueError(f"scenarios.{key} is in fixed too. Keep one.")
        arguments = self.fixed | varied
        check_arguments(generator, self.fixed, "fixed.")
        check_arguments(generator, varied, "scenarios.")
        if "random_state" in arguments:
            raise ValueError(
                "random_state is set for each replicate. Give the study a seed instead."
            )
        try:
            inspect.signature(generator).bind(**arguments, random_state=None)
        except TypeError as error:
            raise TypeError(
                f"The generator cannot be called with fixed, scenarios and random_state: {error}."
            ) from None
        return Scenario(scenario_id(self.fixed | shown), arguments)


class _Namesakes:
    """Numbers the functions that only their code tells apart, such as two lambdas."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, str, Any], int] = {}
        self._counts: Counter[tuple[str, str]] = Counter()

    def told_apart(self, varied: dict[str, Any]) -> dict[str, Any]:
        """With each such function after the first as its name and number."""
        shown = dict(varied)
        for key, value in varied.items():
            if inspect.isfunction(value):
                kind = key, label(value)
                if (known := (*kind, value.__code__)) not in self._numbers:
                    self._counts[kind] += 1
                    self._numbers[known] = self._counts[kind]
                if (number := self._numbers[known]) > 1:
                    shown[key] = f"{kind[1]} {number}"
        return shown


def _check_most(count: Any) -> int:
    return check_count("max_replicates", count, 1, MAX_OUTPUT)


def _check_timeout(timeout: Any) -> float | None:
    return None if timeout is None else check_number("timeout", timeout, 0, 1e9, above=True)


def check_arguments(
    function: Callable[..., Any], arguments: Mapping[str, Any], prefix: str
) -> None:
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # a compiled function need not tell
        return
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in arguments:
            if key not in parameters:
                raise ValueError(
                    f"{prefix}{key} is unknown. The choices are {listed(parameters, 30)}."
                )


def check_name(where: str, name: Any) -> str:
    """Names go into CSV files, where a spreadsheet must not take them as formulas."""
    if not isinstance(name, str) or not name.isprintable() or not re.match(r"[^-+=@\s]", name):
        raise ValueError(
            f"{where} holds {name!r}. Use text on one line that does not start with a space, "
            "'=', '+', '-' or '@'."
        )
    return name


def _mapping(name: str, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must map names to values, but is {value!r}.")
    return value


def _expand(scenarios: Any) -> list[dict[str, Any]]:
    if isinstance(scenarios, Mapping):
        for key, values in scenarios.items():
            is_list = hasattr(values, "__len__") and not isinstance(values, str | Mapping)
            if not is_list or not len(values):
                raise TypeError(
                    f"scenarios.{key} must be a list of values to try, not {values!r}. "
                    "Put a single value in fixed."
                )
        count = math.prod(map(len, scenarios.values()))
        check_count("The number of scenarios", count, 1, MAX_SCENARIOS)
        return [dict(zip(scenarios, row, strict=True)) for row in product(*scenarios.values())]
    if isinstance(scenarios, str) or not isinstance(scenarios, Sequence):
        raise TypeError(f"scenarios must be a dict of lists or a list of dicts, not {scenarios!r}.")
    check_count("The number of scenarios", len(scenarios), 1, MAX_SCENARIOS)
    return [dict(_mapping("Each of scenarios", scenario)) for scenario in scenarios]


def _label(key: str, value: Any) -> Any:
    shown = label(value)
    is_text = isinstance(shown, str) and shown != "-inf"
    return check_name(f"scenarios.{key}", shown) if is_text else shown


def _read_methods(methods: Any) -> dict[str, Method]:
    read: dict[str, Method] = {}
    for name, method in _mapping("methods", methods).items():
        if isinstance(method, After) and method.method not in list(read):
            raise ValueError(
                f"methods.{name} comes after {method.method!r}, which is not listed before it."
            )
        if re.fullmatch(_READ_AS_MISSING, check_name("methods", name)):
            raise ValueError(
                f"methods holds {name!r}, which pandas or R reads as a missing value. Rename it."
            )
        read[name] = Method(name, method)
    if not read:
        raise ValueError("methods is empty. Give at least one.")
    return read


def _read_measures(measures: Any) -> tuple[list[tuple[int, str, Measure]], dict[str, Any]]:
    """Each function with its number of values and its first name; and each name's description."""
    if not isinstance(measures, Mapping | list | tuple) or not measures:
        raise TypeError(
            f"measures must be a list of names, such as ['mse_beta'], not {measures!r}."
        )
    functions, described = [], {}
    for item in [measures] if isinstance(measures, Mapping) else spelt_out(measures):
        is_custom = isinstance(item, Mapping)
        for key, function in item.items() if is_custom else [(item, built_in(item))]:
            if not callable(function):
                raise TypeError(f"measures.{key} must be a function of a trial, not {function!r}.")
            names = key if isinstance(key, tuple) else (key,)
            functions.append((len(names), names[0], function))
            for name in names:
                if check_name("measures", name) in described:
                    raise ValueError(f"measures holds {name!r} twice.")
                described[name] = describe(function) if is_custom else BUILT_IN
    return functions, described
