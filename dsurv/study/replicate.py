"""What a worker does: draws one replicate, fits the methods, and measures them."""

import hashlib
import inspect
import math
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from dsurv.data.checks import listed
from dsurv.models.base import SurvivalModel
from dsurv.simulate import Draw
from dsurv.study import evidence
from dsurv.study.identity import digest, is_ours
from dsurv.study.measures import Measure
from dsurv.study.trial import OUTPUTS, NotApplicable, Trial, weights_of

_DATA, _TEST, _METHOD = range(3)  # a replicate's random streams
_MESSAGE_LENGTH = 500
DEATH = "the worker died, from a crash or for lack of memory."


@dataclass(frozen=True)
class After:
    """A method that is `function` of the earlier `method`'s result, which is not fitted again."""

    method: str
    function: Callable[[Any], Any]


class Scenario(NamedTuple):
    id: str
    arguments: dict[str, Any]


class Job(NamedTuple):
    scenario: Scenario
    labels: list[Any]
    number: int
    methods: list[str]

    def row(self, method: str, values: list[Any]) -> list[Any]:
        return [self.scenario.id, *self.labels, self.number, method, *values]


class Method:
    def __init__(self, name: str, given: Any) -> None:
        self.given, self.stream = given, int(digest(name), 16)
        self.is_estimator = hasattr(given, "fit")
        if isinstance(given, type) or not (
            self.is_estimator or callable(given) or isinstance(given, After)
        ):
            raise TypeError(
                f"methods.{name} must be an estimator, such as HazardLasso(), or a function of "
                f"(X, y), not {given!r}."
            )
        # Others may write to their input or their parameters, as may a subclass of ours.
        self.is_ours = isinstance(given, SurvivalModel) and is_ours(type(given))
        settings = given.get_params() if self.is_estimator and hasattr(given, "get_params") else {}
        self.texts = [value for value in settings.values() if isinstance(value, str)]
        self.unseeded_splitters = [key for key, value in settings.items() if _is_unseeded(value)]
        # An estimator's unset seeds, or a function's further arguments.
        self.extras = {
            key for key, value in settings.items() if key.endswith("random_state") and value is None
        }
        if isinstance(given, After):
            _check_call(f"methods.{name}'s function", given.function, ["result"], set())
        elif not self.is_estimator:
            self.extras = {"draw", "random_state"} & set(inspect.signature(given).parameters)
            _check_call(f"methods.{name}", given, ["X", "y"], self.extras)

    def view(self, draw: Any) -> Any:
        """An estimator that does not name the clusters' column would take it for a covariate."""
        if not (self.is_estimator and isinstance(draw, Draw)):
            return draw
        column = getattr(draw, "cluster_column", None)  # no field, so mypy does not see it
        if column is None or any(
            re.search(rf"(?<!\w){re.escape(column)}(?!\w)", text) for text in self.texts
        ):
            return draw
        return replace(draw, X=draw.X.drop(columns=column), cluster_column=None)

    def prepare(self, replicate: Replicate) -> Callable[[Any, Any], Any]:
        """A fresh function of (X, y)."""
        if self.is_estimator:
            model = deepcopy(self.given)
            if self.extras or self.unseeded_splitters:
                seed = int(replicate.generator(_METHOD, self.stream).integers(2**31))
                model.set_params(**dict.fromkeys(self.extras, seed))
                for key in self.unseeded_splitters:
                    model.get_params()[key].random_state = seed
            weights = deepcopy(weights_of(replicate.draw))
            if hasattr(model, "named_steps"):  # a pipeline's are for its last step
                weights = {f"{model.steps[-1][0]}__{key}": own for key, own in weights.items()}
            return lambda X, y: (model.fit(X, y, **weights), model)[1]
        extras: dict[str, Any] = {"draw": deepcopy(replicate.draw)} if "draw" in self.extras else {}
        if "random_state" in self.extras:
            extras["random_state"] = replicate.generator(_METHOD, self.stream)
        return partial(self.given, **extras)


@dataclass(frozen=True)
class Plan:
    """All that a worker needs. Each measure comes with its number of values and its first name."""

    seed: int
    generator: Callable[..., Any]
    scenarios: list[Scenario]
    methods: dict[str, Method]
    measures: list[tuple[int, str, Measure]]
    has_custom_measures: bool
    timeout: float | None = None  # seconds for a fit and its measures

    def failure(self, message: str) -> list[Any]:
        return [math.nan] * sum(count for count, _, _ in self.measures) + [message, "", ""]


class Replicate:
    def __init__(self, plan: Plan, scenario: Scenario, number: int) -> None:
        self.plan, self.scenario, self.number = plan, scenario, number
        self._fits: dict[str, tuple[Any, float]] = {}

    def generator(self, *stream: int) -> np.random.Generator:
        """The seed, the scenario and the number decide it, and nothing else does."""
        key = f"{self.plan.seed} {self.scenario.id} {self.number} {stream}"
        return np.random.default_rng(int.from_bytes(hashlib.sha256(key.encode()).digest()[:16]))

    @cached_property
    def draw(self) -> Any:
        return self.plan.generator(**self.scenario.arguments, random_state=self.generator(_DATA))

    @cached_property
    def test(self) -> Any:
        return self.plan.generator(**self.scenario.arguments, random_state=self.generator(_TEST))

    @cached_property
    def draw_evidence(self) -> str:
        return evidence.of_draw(self.draw)

    def trial(self, name: str) -> Trial:
        method = first = self.plan.methods[name]
        while isinstance(first.given, After):
            first = self.plan.methods[first.given.method]
        draw = first.view(self.draw)
        if name not in self._fits:
            if isinstance(method.given, After):
                earlier = self.trial(method.given.method)
                result = deepcopy(earlier.model)  # the function may edit it
                start = perf_counter() - earlier.seconds
                model = method.given.function(result)
            else:
                fit = method.prepare(self)
                data = (draw.X, draw.y) if method.is_ours else deepcopy((draw.X, draw.y))
                start = perf_counter()
                model = fit(*data)
            seconds = perf_counter() - start
            if not method.is_estimator:
                self._check_returned(name, model)
            self._fits[name] = model, seconds
        return Trial(draw, lambda: first.view(self.test), *self._fits[name])

    def _check_returned(self, name: str, result: Any) -> None:
        if result is None:
            raise TypeError("The function returned None. Return a fitted model or coefficients.")
        if (
            isinstance(result, Mapping)
            and not self.plan.has_custom_measures
            and not any(key in result for key in OUTPUTS)
            and not any(
                isinstance(other.given, After) and other.given.method == name
                for other in self.plan.methods.values()
            )
        ):
            raise ValueError(f"The function returned a dict with none of {listed(OUTPUTS)}.")

    def measure(self, name: str, caught: list[warnings.WarningMessage]) -> list[Any]:
        """The measures' values, the first error and warning if any, and the evidence."""
        values: list[float] = []
        problem = ""
        caught.clear()
        try:
            trial = self.trial(name)
            seen = f"{self.draw_evidence}/{evidence.of_fit(trial.model)}"
        except (Exception, SystemExit) as error:
            return self.plan.failure(message_of(error))
        for count, measure, function in self.plan.measures:
            try:
                result = function(trial)
                numbers = [float(result)] if count == 1 else [float(value) for value in result]
                if len(numbers) != count:
                    raise ValueError(f"It gave {len(numbers)} values for {count} names.")
            except (Exception, SystemExit) as error:
                numbers = [math.nan] * count
                if not isinstance(error, NotApplicable):
                    problem = problem or f"In {measure}: {message_of(error)}"
            values += numbers
        return [*values, problem, message_of(caught[0].message) if caught else "", seen]


def _is_unseeded(splitter: Any) -> bool:
    return hasattr(splitter, "split") and getattr(splitter, "random_state", 0) is None


def _check_call(where: str, function: Any, arguments: list[str], extras: set[str]) -> None:
    try:
        inspect.signature(function).bind(*arguments, **dict.fromkeys(extras))
    except ValueError:  # compiled, with no signature to read
        return
    except TypeError as error:
        raise TypeError(
            f"{where} cannot be called with ({', '.join(arguments)}): {error}."
        ) from None


def message_of(error: Any) -> str:
    """On one line, and led by the error's type so that a spreadsheet takes it as text."""
    text = " ".join(f"{type(error).__name__}: {error}".split())[:_MESSAGE_LENGTH]
    return "".join(letter if letter.isprintable() else "?" for letter in text)


@contextmanager
def recorded_warnings() -> Iterator[list[warnings.WarningMessage]]:
    if threading.current_thread() is not threading.main_thread():
        yield []  # Python cannot record them for one thread, so they go to the worker's log
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught
