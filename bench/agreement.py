"""Prints each solver's time and estimates against ours."""

from typing import Any

import numpy as np

from bench import table

Answer = dict[str, Any]


def header(estimates: list[str]) -> None:
    differences = [f"difference in {name}" for name in estimates]
    table.header("subjects", "solver", "seconds", "against dsurv", *differences, "peak MB")


def in_units(answer: Answer, sd: np.ndarray) -> Answer:
    """A peer's answer in the units of X, whose columns it was given divided by `sd`."""
    return answer | {key: answer[key] / sd for key in ("coef", "std_error") if key in answer}


def rows(name: str, answers: dict[str, Answer], ours: Answer, estimates: list[str]) -> None:
    for solver, answer in answers.items():
        cost = table.seconds(answer["seconds"]), table.ratio(answer["seconds"] / ours["seconds"])
        if answer.get("stopped"):
            bounds = [f"more than {own}" for own in cost]
            table.row(name, solver, *bounds, *"-" * (len(estimates) + 1))
        else:
            gaps = [np.abs(np.ravel(answer[key]) - np.ravel(ours[key])).max() for key in estimates]
            shown = [f"{gap:.0e}" for gap in gaps]
            table.row(name, solver, *cost, *shown, table.megabytes(answer["peak"]))
