"""Works out what a folder still lacks, checks the study, and runs that."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from joblib import cpu_count
from tqdm import tqdm

from dsurv._core.common.arrays import Flags
from dsurv.data.checks import MAX_OUTPUT, check_count
from dsurv.simulate.discrete import Draw
from dsurv.study import folder
from dsurv.study.manifest import Manifest
from dsurv.study.replicate import Plan, Replicate, Scenario, message_of
from dsurv.study.results import Results
from dsurv.study.workers import Job, open_pool, run_jobs

MAX_WORKERS = 1024
_MOST_WORKERS_PER_CORE = 4  # each takes over 100 MB, and more would gain nothing
_TRIAL_ROWS = 40


def run_study(
    plan: Plan,
    manifest: Manifest,
    out: Path,
    replicates: int,
    n_jobs: int | None,
    scheduler: str | None,
    shard: tuple[int, int] | None,
    verbose: bool,
) -> Results:
    numbers = range(check_count("replicates", replicates, 1, MAX_OUTPUT))
    if n_jobs not in (None, -1):
        asked = check_count("n_jobs", n_jobs, 1, MAX_WORKERS)
        n_jobs = min(asked, _MOST_WORKERS_PER_CORE * cpu_count())
    manifest = replace(manifest, replicates=replicates)
    if shard is not None:
        if np.shape(shard) != (2,):
            raise TypeError(f"shard must be a pair such as (1, 10), not {shard!r}.")
        n_shards = check_count("The number of shards", shard[1], 1, 10**6)
        part = check_count("The shard's number", shard[0], 1, n_shards)
        folder.joined(out, manifest)  # or the merge would be refused in the end
        numbers, out = numbers[part - 1 :: n_shards], out / f"shard-{part}-of-{n_shards}"
    folder.joined(out, manifest)
    check_plan(plan)
    with open_pool(plan, n_jobs, scheduler) as pool, folder.writing(out, manifest) as writer:
        ids, names = list(writer.manifest.scenarios), list(writer.manifest.methods)
        scenarios = [ids.index(scenario.id) for scenario in plan.scenarios]
        methods = [names.index(name) for name in plan.methods]
        ours = writer.done[numbers.start : numbers.stop : numbers.step]
        missing = ~ours[:, scenarios][:, :, methods]
        jobs, n_fits = _jobs(plan, writer.manifest, numbers, missing), np.count_nonzero(missing)
        lean = replace(plan, scenarios=[])  # each job carries its own
        progress = tqdm(
            total=missing.size,
            initial=missing.size - n_fits,
            unit=" fits",
            mininterval=0.5,
            smoothing=0.02,
            disable=not verbose,
        )
        n_replicates = int(np.count_nonzero(missing.any(axis=2)))
        with progress, closing(run_jobs(pool, lean, jobs, n_replicates)) as finished:
            for done in finished:
                writer.append(done.lines)
                progress.update(done.n_fits)
        results = Results(out)
        results.write_summary()
    return results


def _jobs(plan: Plan, manifest: Manifest, numbers: range, missing: Flags) -> Iterator[Job]:
    """Replicate by replicate, so that an unfinished study has some of every scenario."""
    for number, by_scenario in zip(numbers, missing, strict=True):
        for scenario, lacks in zip(plan.scenarios, by_scenario.tolist(), strict=True):
            if methods := list(compress(plan.methods, lacks)):
                yield Job(scenario, manifest.scenarios[scenario.id], number, methods)


def check_plan(plan: Plan) -> None:
    """Catch a mistake in the study itself, which would otherwise fail in every replicate."""
    for scenario in reversed(plan.scenarios):
        try:
            draw = Replicate(plan, scenario, 0).draw
            _, y = draw.X, draw.y  # a generator of the user's may lack either
        except Exception as error:
            raise ValueError(
                f"The generator cannot draw the scenario ({_shown(scenario)}): {message_of(error)}"
            ) from error
        _warn_of_unmet_share(scenario, draw)
    # Our estimators check their parameters as they fit, and lead the message with the name.
    rows = slice(None, None, max(len(y) // _TRIAL_ROWS, 1))
    for name, method in plan.methods.items():
        if method.is_ours:
            try:
                with warnings.catch_warnings(action="ignore"):
                    deepcopy(method.given).fit(method.view(draw).X[rows], _with_an_event(y[rows]))
            except (TypeError, ValueError) as error:
                if str(error).split()[0].rstrip(":") in method.given.get_params():
                    raise ValueError(f"methods.{name}.{error}") from error


def _warn_of_unmet_share(scenario: Scenario, draw: Any) -> None:
    share = scenario.arguments.get("censored_share")
    if share is None or not isinstance(draw, Draw) or 0 < draw.censoring[0] < 1:
        return
    y = draw.y
    n = len(np.unique(y["subject"])) if "subject" in (y.dtype.names or ()) else len(y)
    reached = 1 - np.count_nonzero(y["event"]) / n
    if abs(reached - share) > 2 * np.sqrt(share * (1 - share) / n):  # more than one draw's noise
        warnings.warn(
            f"censored_share cannot be reached in the scenario ({_shown(scenario)}): about "
            f"{reached:.2f} is the nearest. Change the baseline or the number of periods.",
            stacklevel=5,
        )


def _with_an_event(y: Any) -> Any:
    """Or the check for one would come first, and hide the others."""
    y = np.array(y)
    if "event" in (y.dtype.names or ()):
        y["event"][0] = True
    return y


def _shown(scenario: Scenario) -> str:
    return ", ".join(f"{key}={_brief(value)}" for key, value in scenario.arguments.items())


def _brief(value: Any) -> str:
    return text if len(text := repr(value)) <= 40 and "\n" not in text else "..."
