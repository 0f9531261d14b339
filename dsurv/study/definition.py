"""A study: scenarios by methods by measures."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

from dsurv.data.checks import check_choice, check_count, listed
from dsurv.simulate import design as default_generator
from dsurv.study.identity import describe, digest, label
from dsurv.study.manifest import RESERVED, Manifest
from dsurv.study.measures import Measure, built_in
from dsurv.study.replicate import After, Method, Plan, Replicate, Scenario
from dsurv.study.results import Results
from dsurv.study.runner import run_study
from dsurv.study.trial import Trial

MAX_SCENARIOS = 10_000
_BUILT_IN = "built in"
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
    generator : function
        Called with a scenario's arguments and `random_state`; returns `X`, `y` and the truth.
    fixed : dict, optional
        Arguments that all scenarios share.
    seed : int
    replicates : int
        How many `run` does by default.
    """

    def __init__(
        self,
        *,
        scenarios: Mapping[str, Any] | Sequence[Mapping[str, Any]] = ({},),
        methods: Mapping[str, Any],
        measures: Any = DEFAULT_MEASURES,
        generator: Callable[..., Any] = default_generator,
        fixed: Mapping[str, Any] | None = None,
        seed: int = 0,
        replicates: int = 100,
    ) -> None:
        if not callable(generator):
            raise TypeError(f"generator must be a function, not {generator!r}.")
        self.fixed, self.replicates = dict(_mapping("fixed", fixed or {})), replicates
        self.scenarios = _expand(scenarios)
        functions, described = _read_measures(measures)
        self._plan = Plan(
            check_count("seed", seed, 0, 2**64 - 1),
            generator,
            [self._scenario(generator, varied) for varied in self.scenarios],
            _read_methods(methods),
            functions,
            any(description != _BUILT_IN for description in described.values()),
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
            for scenario, varied in zip(self._plan.scenarios, self.scenarios, strict=True)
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
        )

    def run(
        self,
        out: str | PathLike[str],
        replicates: int | None = None,
        *,
        n_jobs: int | None = -1,
        scheduler: str | None = None,
        shard: tuple[int, int] | None = None,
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
        verbose : bool
            Show progress and the time left.
        """
        count = self.replicates if replicates is None else replicates
        return run_study(
            self._plan, self._manifest, Path(out), count, n_jobs, scheduler, shard, verbose
        )

    def draw(self, scenario: Mapping[str, Any], replicate: int) -> Any:
        """A replicate's data again. `scenario` holds its arguments, or is a row of the results."""
        return self._replicate(scenario, replicate).draw

    def trial(self, scenario: Mapping[str, Any], replicate: int, method: str) -> Trial:
        """Fit one method to one replicate again, here, and let it raise what it raises."""
        check_choice("method", method, self._plan.methods)
        return self._replicate(scenario, replicate).trial(method)

    def _replicate(self, given: Any, number: int) -> Replicate:
        wanted = (
            given["scenario"]
            if "scenario" in given
            else self._scenario(self._plan.generator, dict(given)).id
        )
        for scenario in self._plan.scenarios:
            if scenario.id == wanted:
                return Replicate(self._plan, scenario, check_count("replicate", number, 0, 2**62))
        raise ValueError(f"The study has no scenario {dict(given)!r}.")

    def _scenario(self, generator: Callable[..., Any], varied: dict[str, Any]) -> Scenario:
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
        return Scenario(f"s{digest(describe(arguments))}", arguments)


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
    for item in [measures] if isinstance(measures, Mapping) else measures:
        is_custom = isinstance(item, Mapping)
        for key, function in item.items() if is_custom else [(item, built_in(item))]:
            if not callable(function):
                raise TypeError(f"measures.{key} must be a function of a trial, not {function!r}.")
            names = key if isinstance(key, tuple) else (key,)
            functions.append((len(names), names[0], function))
            for name in names:
                if check_name("measures", name) in described:
                    raise ValueError(f"measures holds {name!r} twice.")
                described[name] = describe(function) if is_custom else _BUILT_IN
    return functions, described
