"""What a folder's study.json says about its study."""

import json
import math
from collections import defaultdict
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from dsurv import __version__
from dsurv.data.checks import MAX_OUTPUT
from dsurv.study.identity import is_opaque, outline

FORMAT = 2  # format 1 lacks the last two fields, and the results' column of evidence
BUILT_IN = "built in"
EVIDENCE = "dsurv_evidence"  # a column, which a user's own must not clash with
_FIT_COLUMNS = ("scenario", "replicate", "method", "error", "warning", EVIDENCE)
RESERVED = (*_FIT_COLUMNS, "measure", "mean", "sd", "mcse", "replicates", "failures", "reference")


@dataclass(frozen=True)
class Manifest:
    seed: int
    generator: Any
    fixed: dict[str, Any]
    keys: list[str]
    scenarios: dict[str, list[Any]]  # by id: a value for each of the keys
    methods: dict[str, Any]
    measures: dict[str, Any]
    replicates: int = 0  # the most that any run has asked for
    version: str = __version__  # that last ran it
    unchecked: list[str] = field(default_factory=list)  # users' measures that need not repeat
    old_ids: list[str] = field(default_factory=list)  # of scenarios from format 1

    @property
    def columns(self) -> list[str]:
        fit = "scenario", *self.keys, "replicate", "method"
        return [*fit, *self.measures, "error", "warning", EVIDENCE]

    @property
    def steady_measures(self) -> list[str]:
        """Those that a fit must give again."""
        return [name for name in self.measures if name not in (*self.unchecked, "seconds")]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.replicates, len(self.scenarios), len(self.methods)

    def text(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1) + "\n"

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            stored = json.loads(path.read_text(encoding="utf-8-sig"))
            if (found := stored.pop("format")) in (1, FORMAT):
                if found == 1:
                    stored["old_ids"] = list(stored["scenarios"])
                manifest = cls(**stored)
                manifest._check()
                return manifest
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} is damaged, or is not dsurv's ({error}).") from error
        raise ValueError(
            f"{path} has format {found!r}, but this dsurv reads up to {FORMAT}. Upgrade dsurv."
        )

    def _check(self) -> None:
        kinds = dict.fromkeys(["keys", "unchecked", "old_ids"], list) | {"replicates": int}
        for name, kind in (
            kinds | dict.fromkeys(["scenarios", "methods", "measures"], dict)
        ).items():
            if not isinstance(getattr(self, name), kind):
                raise TypeError(f"{name} is not a {kind.__name__}")
        if any(len(values) != len(self.keys) for values in self.scenarios.values()):
            raise ValueError("scenarios do not match keys")
        if not 0 <= math.prod(self.shape) <= MAX_OUTPUT:
            raise ValueError("replicates is out of range")

    def stored_ids(self, other: Self) -> dict[str, str]:
        """For the other's scenarios that are ours under another id, ours.

        An id changes with what a function holds or a fit's last digits, and did so with the code.
        In format 1 its labels did too, so those scenarios are matched in their order.
        """
        if set(self.keys) != set(other.keys):
            return {}
        unclaimed, old_ids, found = defaultdict(list), set(self.old_ids), {}
        for name, labels in self.scenarios.items():
            if name not in other.scenarios:
                unclaimed[_likeness(self.keys, labels, name in old_ids)].append(name)
        for name, labels in other.scenarios.items():
            exactly, loosely = (_likeness(other.keys, labels, is_old) for is_old in (False, True))
            alike = unclaimed.get(exactly) or unclaimed.get(loosely)
            if alike and name not in self.scenarios:
                found[name] = alike.pop(0)
        return found

    def extended(self, other: Self, folder: Path) -> Self:
        """With the other's further scenarios, methods and replicates, if they can share a table.

        Whether the generator, methods and measures are the same is for their results to show.
        """
        if set(self.keys) == set(other.keys):
            order = [other.keys.index(key) for key in self.keys]
            scenarios = {name: [row[k] for k in order] for name, row in other.scenarios.items()}
            other = replace(other, keys=self.keys, scenarios=scenarios)
        agrees = {
            "seed": self.seed == other.seed,
            "fixed arguments": outline(self.fixed) == outline(other.fixed)
            and not self.stored_ids(other),
            "scenarios' keys": self.keys == other.keys,
            "measures": list(self.measures) == list(other.measures),
        }
        if differences := [what for what, is_same in agrees.items() if not is_same]:
            raise refusal(folder, " and ".join(differences))
        return replace(
            other,
            scenarios=self.scenarios | other.scenarios | self.scenarios,  # our order and labels
            methods=self.methods | other.methods,
            replicates=max(self.replicates, other.replicates),
            unchecked=sorted({*self.unchecked, *other.unchecked}),
            old_ids=sorted({*self.old_ids, *other.old_ids}),
        )


def _likeness(keys: list[str], labels: list[Any], is_old: bool) -> frozenset[tuple[str, Any]]:
    shown = (None if is_old and is_opaque(label) else str(label) for label in labels)
    return frozenset(zip(keys, shown, strict=True))


def refusal(folder: Path, difference: str) -> ValueError:
    return ValueError(
        f"{folder} holds a different study: it differs in its {difference}. Choose another folder. "
        "A changed method can join this one under a new name."
    )
