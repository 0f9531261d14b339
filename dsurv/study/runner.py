"""Works out what a folder still lacks, checks the study, and runs that."""

import math
import warnings
from collections.abc import Iterator
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib import cpu_count
from tqdm import tqdm

from dsurv._core.common.arrays import Flags
from dsurv.data.checks import MAX_OUTPUT, check_count, listed
from dsurv.simulate.discrete import Draw
from dsurv.study import folder
from dsurv.study.manifest import Manifest
from dsurv.study.replicate import Job, Plan, Replicate, Scenario, message_of
from dsurv.study.results import Results
from dsurv.study.verification import Verifier
from dsurv.study.workers import Pool, open_pool, run_jobs

MAX_WORKERS = 1024
_MOST_WORKERS_PER_CORE = 4  # each takes over 100 MB, and more would gain nothing
_TRIAL_ROWS = 40
# Of the replicates from one look at the Monte Carlo errors to the next, which are noisy themselves.
_MARGIN, _MOST_GROWTH = 1.05, 4.0
_WORTH_A_WARNING = 50  # fits of a method: to see if it is reproducible then costs little


class Extent(NamedTuple):
    """At least `replicates`, and more until each measure has its `mcse`."""

    replicates: int
    mcse: dict[str, float]
    most: int


def run_study(
    plan: Plan,
    manifest: Manifest,
    out: Path,
    extent: Extent,
    n_jobs: int | None,
    scheduler: str | None,
    shard: tuple[int, int] | None,
    verbose: bool,
) -> Results:
    numbers = range(check_count("replicates", extent.replicates, 1, MAX_OUTPUT))
    if n_jobs not in (None, -1):
        asked = check_count("n_jobs", n_jobs, 1, MAX_WORKERS)
        n_jobs = min(asked, _MOST_WORKERS_PER_CORE * cpu_count())
    manifest = replace(manifest, replicates=len(numbers))
    if shard is not None:
        if extent.mcse:
            raise ValueError("mcse needs all the results as they come, which a shard does not see.")
        if np.shape(shard) != (2,):
            raise TypeError(f"shard must be a pair such as (1, 10), not {shard!r}.")
        n_shards = check_count("The number of shards", shard[1], 1, 10**6)
        part = check_count("The shard's number", shard[0], 1, n_shards)
        for stored in [*out.glob(f"shard-*/{folder.MANIFEST}"), out / folder.MANIFEST]:
            plan, manifest = _as_stored(plan, manifest, stored.parent)
        merged = out, folder.joined(out, manifest)  # or the merge would be refused in the end
        numbers, out = numbers[part - 1 :: n_shards], out / f"shard-{part}-of-{n_shards}"
    plan, manifest = _as_stored(plan, manifest, out)
    checked, whole = folder.stamp(out), folder.joined(out, manifest)
    check_plan(plan)
    with open_pool(plan, n_jobs, scheduler) as pool:
        if shard is not None:
            Verifier(pool, plan, merged[1]).check_folder(merged[0])
        verifier, witnesses = Verifier(pool, plan, whole), b""
        verifier.check_folder(out)
        is_large = len(numbers) * len(plan.scenarios) >= _WORTH_A_WARNING
        if shard is not None or (is_large and checked is None):
            witnesses = verifier.witnesses(is_shard=shard is not None)
        while True:
            with folder.writing(out, manifest, checked) as writer:
                if shard is not None:
                    header = folder.as_lines([writer.manifest.columns])
                    folder.replace_file(out / folder.WITNESSES, header + witnesses)
                _fill(pool, plan, writer, numbers, verbose)
                results = Results(out)
                results.write_summary()
                checked = folder.stamp(out)
            if not extent.mcse or (count := _needed(results, plan, extent, len(numbers))) is None:
                return results
            numbers, manifest = range(count), replace(manifest, replicates=count)


def _needed(results: Results, plan: Plan, extent: Extent, count: int) -> int | None:
    """The next number of replicates, if any. It follows from the first `count` alone, so that a
    run that was stopped ends where an unbroken one does.
    """
    table = results.of_first(count, [scenario.id for scenario in plan.scenarios], plan.methods)
    ratios = (table["mcse"] / table["measure"].map(extent.mcse)).where(table["replicates"] != 1, 2)
    ratios = ratios[table["measure"].isin(extent.mcse)]
    if ratios.isna().all():
        raise ValueError(
            f"mcse names {listed(extent.mcse)}, but no fit gave a finite value. See failures()."
        )
    if (worst := ratios.max()) <= 1:
        return None
    if count >= extent.most:
        warnings.warn(
            f"At max_replicates={extent.most:,}, the Monte Carlo error of "
            f"{table.loc[ratios.idxmax(), 'measure']!r} is still {worst:.2g} times what was asked.",
            stacklevel=4,
        )
        return None
    return min(math.ceil(count * min(_MARGIN * worst**2, _MOST_GROWTH)), extent.most)


def _as_stored(plan: Plan, manifest: Manifest, out: Path) -> tuple[Plan, Manifest]:
    """Both with the folder's ids for their scenarios, and so with its seeds."""
    if not (out / folder.MANIFEST).exists():
        return plan, manifest
    stored = folder.read_manifest(out)
    ids = stored.stored_ids(manifest)
    old_ids = [*manifest.old_ids, *set(ids.values()) & set(stored.old_ids)]
    scenarios = [own._replace(id=ids.get(own.id, own.id)) for own in plan.scenarios]
    labels = {ids.get(name, name): own for name, own in manifest.scenarios.items()}
    return replace(plan, scenarios=scenarios), replace(manifest, scenarios=labels, old_ids=old_ids)


def _fill(pool: Pool, plan: Plan, writer: folder.Writer, numbers: range, verbose: bool) -> None:
    """Run what the folder lacks of these replicates."""
    ids, names = list(writer.manifest.scenarios), list(writer.manifest.methods)
    scenarios = [ids.index(scenario.id) for scenario in plan.scenarios]
    methods = [names.index(name) for name in plan.methods]
    ours = writer.done[numbers.start : numbers.stop : numbers.step]
    missing = ~ours[:, scenarios][:, :, methods]
    jobs, n_fits = _jobs(plan, writer.manifest, numbers, missing), np.count_nonzero(missing)
    progress = tqdm(
        total=missing.size,
        initial=missing.size - n_fits,
        unit=" fits",
        mininterval=0.5,
        smoothing=0.02,
        disable=not verbose,
    )
    n_replicates = int(np.count_nonzero(missing.any(axis=2)))
    with progress, closing(run_jobs(pool, plan, jobs, n_replicates)) as finished:
        for done in finished:
            writer.append(done.lines)
            progress.update(done.n_fits)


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
