"""The default regression under the generators of `dsurv.simulate` that mislead careless methods."""

from pathlib import Path
from typing import Any

import pandas as pd

import dsurv
from calibration.suite import LEAST_COVERED, MONTE_CARLO_ERRORS
from dsurv import simulate

N_SUBJECTS = 800
THREATS: dict[str, tuple[Any, dict[str, Any]]] = {
    "confounding": (simulate.confounded, {"effect": -0.5}),
    "a late start": (simulate.confounded, {"effect": -0.5, "treated": 0.1, "starts": 0.1}),
    "censoring by a covariate": (
        simulate.informative_censoring,
        {"coef": [0.5, 0], "censoring_coef": [1, 1]},
    ),
    "a survey": (simulate.survey, {"coef": [0.5, 0]}),
}
SHOWN = ["bias", "empirical_se", "model_se", "coverage"]


def draw(threat: str, random_state: Any) -> Any:
    generator, settings = THREATS[threat]
    return generator(N_SUBJECTS, **settings, random_state=random_state)


def run(folder: Path, replicates: int, **options: Any) -> pd.DataFrame:
    """The first coefficient's performance under each."""
    study = dsurv.Study(
        generator=draw,
        scenarios={"threat": list(THREATS)},
        methods={"regression": dsurv.HazardRegression()},
        measures=["performance_0"],
    )
    return study.run(folder, replicates, **options).performance()


def overview(table: pd.DataFrame) -> pd.DataFrame:
    values = table.pivot(index="threat", columns="measure", values="value")
    return values.loc[list(THREATS), SHOWN].map("{:.3f}".format)


def breaches(table: pd.DataFrame) -> pd.DataFrame:
    is_short = table["value"] + MONTE_CARLO_ERRORS * table["mcse"] < LEAST_COVERED
    return table[(table["measure"].eq("coverage") & is_short) | (table["failures"] > 0)]
