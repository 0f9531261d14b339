"""What a worker does: draws one replicate, fits the methods, and measures them."""

import hashlib
import inspect
import math
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from dsurv.models.base import SurvivalModel
from dsurv.study.identity import digest
from dsurv.study.measures import Measure, NotApplicable, Trial

_DATA, _TEST, _METHOD = range(3)  # a replicate's random streams
_MESSAGE_LENGTH = 500


@dataclass(frozen=True)
class After:
    """A method that is `function` of the earlier `method`'s result, which is not fitted again."""

    method: str
    function: Callable[[Any], Any]


class Scenario(NamedTuple):
    id: str
    arguments: dict[str, Any]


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
        self.extras: set[str] = (
            set()
        )  # a function's further arguments, or an estimator's unset seeds
        if self.is_estimator and hasattr(given, "get_params"):
            self.extras = {
                key
                for key, own in given.get_params().items()
                if key.endswith("random_state") and own is None
            }
        elif not self.is_estimator and callable(given):
            self.extras = {"draw", "random_state"} & set(inspect.signature(given).parameters)

    def prepare(self, replicate: "Replicate") -> Callable[[Any, Any], Any]:
        """A fresh function of (X, y)."""
        if self.is_estimator:
            model = _fresh(self.given)
            if self.extras:
                seed = int(replicate.generator(_METHOD, self.stream).integers(2**31))
                model.set_params(**dict.fromkeys(self.extras, seed))
            return lambda X, y: (model.fit(X, y), model)[1]
        extras: dict[str, Any] = {"draw": deepcopy(replicate.draw)} if "draw" in self.extras else {}
        if "random_state" in self.extras:
            extras["random_state"] = replicate.generator(_METHOD, self.stream)
        return lambda X, y: self.given(X, y, **extras)


@dataclass(frozen=True)
class Plan:
    """All that a worker needs. Each measure comes with its number of values and its first name."""

    seed: int
    generator: Callable[..., Any]
    scenarios: list[Scenario]
    methods: dict[str, Method]
    measures: list[tuple[int, str, Measure]]

    def failure(self, message: str) -> list[Any]:
        return [math.nan] * sum(count for count, _, _ in self.measures) + [message, ""]


class Replicate:
    def __init__(self, plan: Plan, scenario: Scenario, number: int) -> None:
        self.plan, self.scenario, self.number = plan, scenario, number
        self._draws: dict[int, Any] = {}
        self._fits: dict[str, tuple[Any, float]] = {}

    def generator(self, *stream: int) -> np.random.Generator:
        """The seed, the scenario and the number decide it, and nothing else does."""
        key = f"{self.plan.seed} {self.scenario.id} {self.number} {stream}"
        return np.random.default_rng(int.from_bytes(hashlib.sha256(key.encode()).digest()[:16]))

    @property
    def draw(self) -> Any:
        return self._drawn(_DATA)

    def _drawn(self, stream: int) -> Any:
        if stream not in self._draws:
            self._draws[stream] = self.plan.generator(
                **self.scenario.arguments, random_state=self.generator(stream)
            )
        return self._draws[stream]

    def trial(self, name: str) -> Trial:
        if name not in self._fits:
            method, draw = self.plan.methods[name], self.draw
            if isinstance(method.given, After):
                earlier, start = self.trial(method.given.method), perf_counter()
                model = method.given.function(earlier.model)
                start -= earlier.seconds
            else:
                is_ours = isinstance(method.given, SurvivalModel)  # others may write to their input
                fit, data = (
                    method.prepare(self),
                    (draw.X, draw.y) if is_ours else deepcopy((draw.X, draw.y)),
                )
                start = perf_counter()
                model = fit(*data)
            self._fits[name] = model, perf_counter() - start
        return Trial(self.draw, lambda: self._drawn(_TEST), *self._fits[name])

    def measure(self, name: str, caught: list[warnings.WarningMessage]) -> list[Any]:
        """The measures' values, then the first error and the first warning, or blanks."""
        values: list[float] = []
        problem = ""
        caught.clear()
        try:
            trial = self.trial(name)
        except (Exception, SystemExit) as error:
            return self.plan.failure(message_of(error))
        for count, measure, function in self.plan.measures:
            try:
                result = function(trial)
                own = [float(result)] if count == 1 else [float(value) for value in result]
                if len(own) != count:
                    raise ValueError(f"It gave {len(own)} values for {count} names.")
            except NotApplicable:
                own = [math.nan] * count
            except (Exception, SystemExit) as error:
                own, problem = (
                    [math.nan] * count,
                    problem or f"In {measure}: {message_of(error)}",
                )
            values += own
        return [*values, problem, message_of(caught[0].message) if caught else ""]


def _fresh(estimator: Any) -> Any:
    if not isinstance(estimator, SurvivalModel):
        return deepcopy(estimator)
    # Ours never change their parameters, and even copy() costs a good part of a small fit.
    model = object.__new__(type(estimator))
    vars(model).update(vars(estimator))
    return model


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
