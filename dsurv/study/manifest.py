"""What a folder's study.json says about its study."""

import json
import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from dsurv import __version__
from dsurv.data.checks import MAX_OUTPUT

FORMAT = 1
_FIT_COLUMNS = ("scenario", "replicate", "method", "error", "warning")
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
        for name in ("keys", "scenarios", "methods", "measures", "replicates"):
            kind = {"keys": list, "replicates": int}.get(name, dict)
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
            scenarios = {name: [row[k] for k in order] for name, row in other.scenarios.items()}
            other = replace(other, keys=self.keys, scenarios=scenarios)
        agrees = {
            "seed": self.seed == other.seed,
            "generator": self.generator == other.generator,
            "fixed arguments": self.fixed == other.fixed,
            "scenarios' keys": self.keys == other.keys,
            "measures": list(self.measures.items()) == list(other.measures.items()),
            "version of dsurv": self.version == other.version,
        }
        for name, method in other.methods.items():
            agrees[f"method {name!r}"] = self.methods.get(name, method) == method
        if differences := [what for what, is_same in agrees.items() if not is_same]:
            raise ValueError(
                f"{folder} holds a different study: it differs in its {' and '.join(differences)}. "
                "Choose another folder. A changed method can join this one under a new name."
            )
        return replace(
            self,
            scenarios=self.scenarios | other.scenarios,
            methods=self.methods | other.methods,
            replicates=max(self.replicates, other.replicates),
        )
