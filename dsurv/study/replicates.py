"""Runs the replicates of a study, and summarises them."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, parallel_config
from tqdm import tqdm

Scenario = TypeVar("Scenario")
Row = dict[str, Any]


def run_replicates(
    replicate: Callable[[Scenario, int, int], list[Row]],
    scenarios: Sequence[Scenario],
    count: int,
    seed: int,
    jobs: int,
) -> pd.DataFrame:
    """Collect the rows of replicate(scenario, number, seed), showing progress."""
    calls = (
        delayed(replicate)(scenario, number, seed)
        for number, scenario in product(range(count), scenarios)
    )
    with parallel_config("loky", inner_max_num_threads=1):
        results = Parallel(jobs, return_as="generator")(calls)
        progress = tqdm(results, total=count * len(scenarios), unit=" replicates", mininterval=0.5)
        return pd.DataFrame([row for rows in progress for row in rows])


def summarize(results: pd.DataFrame, keys: list[str], measures: list[str]) -> pd.DataFrame:
    """The mean of each measure, its sd over replicates, and its Monte Carlo standard error."""
    tidy = results.melt(keys, measures, var_name="measure", ignore_index=False)
    grouped = tidy.sort_index(kind="stable").groupby([*keys, "measure"], sort=False)["value"]
    summary = grouped.agg(mean="mean", sd="std")
    return summary.assign(mcse=summary["sd"] / np.sqrt(grouped.size())).reset_index()
