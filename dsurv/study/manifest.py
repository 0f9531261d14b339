"""What a folder's study.json says about its study."""

import json
import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from dsurv import __version__
from dsurv.data.checks import MAX_OUTPUT

FORMAT = 1
RESERVED = (
    "scenario",
    "replicate",
    "method",
    "error",
    "warning",
    "measure",
    "mean",
    "sd",
    "mcse",
    "replicates",
    "failures",
    "reference",
)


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
    version: str = __version__

    @property
    def columns(self) -> list[str]:
        return ["scenario", *self.keys, "replicate", "method", *self.measures, "error", "warning"]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.replicates, len(self.scenarios), len(self.methods)

    def text(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1) + "\n"

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            stored = json.loads(path.read_text(encoding="utf-8-sig"))
            if (found := stored.pop("format")) == FORMAT:
                manifest = cls(**stored)
                manifest._check()
                return manifest
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} is damaged, or is not dsurv's ({error}).") from error
        raise ValueError(
            f"{path} has format {found!r}, but this dsurv reads {FORMAT}. Upgrade dsurv."
        )

    def _check(self) -> None:
        kinds = {
            "keys": list,
            "scenarios": dict,
            "methods": dict,
            "measures": dict,
            "replicates": int,
        }
        for name, kind in kinds.items():
            if not isinstance(getattr(self, name), kind):
                raise TypeError(f"{name} is not a {kind.__name__}")
        if any(len(values) != len(self.keys) for values in self.scenarios.values()):
            raise ValueError("scenarios do not match keys")
        if not 0 <= math.prod(self.shape) <= MAX_OUTPUT:
            raise ValueError("replicates is out of range")

    def extended(self, other: Self, folder: Path) -> Self:
        """With the other's further scenarios, methods and replicates, if nothing else differs."""
        if set(self.keys) == set(other.keys):
            order = [other.keys.index(key) for key in self.keys]
            scenarios = {name: [own[k] for k in order] for name, own in other.scenarios.items()}
            other = replace(other, keys=self.keys, scenarios=scenarios)
        differences = [
            name
            for name in ("seed", "generator", "fixed", "keys", "measures", "version")
            if getattr(self, name) != getattr(other, name)
            or (name == "measures" and list(self.measures) != list(other.measures))
        ]
        differences += [
            f"method {name!r}"
            for name, own in other.methods.items()
            if self.methods.get(name, own) != own
        ]
        if differences:
            names = {
                "keys": "scenarios' keys",
                "version": "version of dsurv",
                "fixed": "fixed arguments",
            }
            raise ValueError(
                f"{folder} holds a different study: it differs in its "
                f"{' and '.join(names.get(name, name) for name in differences)}. "
                "Choose another folder. A changed method can join this one under a new name."
            )
        return replace(
            self,
            scenarios=self.scenarios | other.scenarios,
            methods=self.methods | other.methods,
            replicates=max(self.replicates, other.replicates),
        )
