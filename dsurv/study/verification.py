"""Runs some of a folder's fits again, so that it never holds two methods under one name."""

import warnings
from ast import literal_eval
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from dsurv.study import evidence, folder
from dsurv.study.evidence import DRAW, FIT, OUTCOME, Row
from dsurv.study.identity import outline, scenario_id
from dsurv.study.manifest import BUILT_IN, EVIDENCE, Manifest, refusal
from dsurv.study.replicate import Job, Plan, Replicate, Scenario
from dsurv.study.workers import Pool, run_jobs

# Fits of each method that are repeated: always; and where its settings or dsurv's version have
# changed, or the first ones were quick. A change may show in only some replicates.
_FEW, _MANY = 6, 60
_QUICK = 0.3  # seconds
_N_WITNESSES = 3


class Verifier:
    """`manifest` is the study that the folder would hold after this run."""

    def __init__(self, pool: Pool, plan: Plan, manifest: Manifest) -> None:
        self._pool, self._plan, self._manifest = pool, plan, manifest
        self._ids, self._names = list(manifest.scenarios), list(manifest.methods)
        self._scenarios = {scenario.id: scenario for scenario in plan.scenarios}
        self._scenarios |= {scenario.id: scenario for scenario in self._others()}
        self._seconds = 0.0
        self.unsteady = set(manifest.unsteady)

    def check_folder(self, path: Path) -> None:
        """Refuse it unless its stored fits come out the same again."""
        if not (path / folder.MANIFEST).exists():
            return
        stored = folder.read_manifest(path)
        sample, draws, has_rows = self._sample(path)
        is_renamed = outline(stored.generator) != outline(self._manifest.generator)
        if sample.empty and has_rows and is_renamed:
            raise refusal(path, "generator")
        is_checked = any(self._names[place] in self._plan.methods for place in has_rows)
        if has_rows and not is_checked and self._plan.has_custom_measures:
            raise ValueError(
                f"{path} has results for none of these methods, so your measures cannot be checked "
                f"against it. List {self._names[min(has_rows)]!r} too."
            )
        for row in draws.to_dict("records"):
            self._check_draw(path, row)
        for place, name in enumerate(self._names):
            if name not in self._plan.methods or place not in has_rows:
                continue
            rows = sample[sample["method"] == place]
            is_same = outline(stored.methods[name]) == outline(self._manifest.methods[name])
            if rows.empty and not is_same:  # none of its scenarios is this run's
                raise refusal(path, f"method {name!r}")
            self._seconds = 0.0
            self._check_fits(path, rows, slice(_FEW))
            is_same &= stored.methods[name] == self._manifest.methods[name]
            if not is_same or stored.version != self._manifest.version or self._seconds < _QUICK:
                self._check_fits(path, rows, slice(_FEW, _MANY))

    def witnesses(self, *, is_shard: bool) -> bytes:
        """The lines of some fits that all shards share. One of each method is run twice.

        A method that is not reproducible is told so: a shard of it could never be merged.
        """
        numbers = range(min(self._manifest.replicates, _N_WITNESSES))
        places = ((number, scenario) for number in numbers for scenario in self._plan.scenarios)
        jobs = [
            Job(scenario, self._manifest.scenarios[scenario.id], number, list(self._plan.methods))
            for number, scenario in islice(places, _N_WITNESSES if is_shard else 1)
        ]
        lines = self._lines([jobs[0], *jobs])
        rows, count = self._rows(lines), len(self._plan.methods)
        for first, second in zip(rows[:count], rows[count:], strict=False):
            if (problem := self._unrepeatable(first, second)) is not None:
                if is_shard:
                    raise ValueError(f"{problem} Its shards could not be merged.")
                warnings.warn(f"{problem} This run cannot be resumed if it stops.", stacklevel=4)
        return b"".join(lines[count:])

    def _others(self) -> Iterator[Scenario]:
        """The folder's scenarios that this run leaves out, where their labels spell them."""
        keys, arguments = self._manifest.keys, self._plan.scenarios[0].arguments
        fixed = {key: value for key, value in arguments.items() if key not in keys}
        for name, labels in self._manifest.scenarios.items():
            if name not in self._scenarios:
                given = zip(keys, map(_spelt, labels), strict=True)
                arguments = fixed | {key: value for key, value in given if value is not None}
                if scenario_id(arguments) == name:
                    yield Scenario(name, arguments)

    def _sample(self, path: Path) -> tuple[pd.DataFrame, pd.DataFrame, set[int]]:
        """Each method's fits to repeat, the most telling first; a row for each scenario's draw;
        and the methods that have any rows.
        """
        ours = [self._ids.index(name) for name in self._scenarios]
        sample = draws = folder.parse([], self._manifest)
        has_rows: set[int] = set()
        for _, table in folder.read_chunks(path, self._manifest):
            has_rows |= set(table["method"].tolist())
            table = table[table["scenario"].isin(ours) & ~table["error"].map(was_stopped)]
            draws = pd.concat([draws, table[table[EVIDENCE] != ""]])
            draws = draws.drop_duplicates("scenario", keep="last")
            sample = _spread(pd.concat([sample, table], ignore_index=True))
        return sample, draws, has_rows

    def _check_draw(self, path: Path, row: Row) -> None:
        scenario = self._scenarios[self._ids[row["scenario"]]]

        def draw() -> str:
            return evidence.of_draw(Replicate(self._plan, scenario, row["replicate"]).draw)

        if not evidence.agree(evidence.parts(row)[0], first := draw()):
            if not evidence.agree(first, draw()):
                raise ValueError(f"{_not_reproducible('The generator')} {_unchecked(path)}")
            raise refusal(path, f"generator: replicate {row['replicate']} now has other data")

    def _check_fits(self, path: Path, table: pd.DataFrame, part: slice) -> None:
        sizes = evidence.usual_sizes(table, self._manifest.measures)
        rows: list[Row] = list(table[part].to_dict("records"))
        for stored, repeated in zip(rows, self._repeat(rows), strict=True):
            if not evidence.differences(stored, repeated, self._measures(), sizes):
                continue
            if (problem := self._unrepeatable(repeated, self._repeat([stored])[0])) is not None:
                raise ValueError(f"{problem} {_unchecked(path)}")
            if found := evidence.differences(stored, repeated, self._measures(), sizes):
                name = self._names[stored["method"]]
                raise refusal(path, describe_change(name, stored, repeated, found))

    def _unrepeatable(self, first: Row, second: Row) -> str | None:
        """Say so if two runs of a fit differ, other than in a measure such as a user's timing."""
        if was_stopped(first["error"]) or was_stopped(second["error"]):
            return None
        found = set(evidence.differences(first, second, self._measures(), {}))
        if DRAW in found:
            return _not_reproducible("The generator")
        own = {name for name, kind in self._manifest.measures.items() if kind != BUILT_IN}
        steady = [name for name in self._measures() if name not in found and pd.notna(first[name])]
        if found - own or (found and not steady and not evidence.parts(first)[1]):
            return _not_reproducible(f"The method {self._names[first['method']]!r}")
        self.unsteady |= found
        return None

    def _measures(self) -> list[str]:
        return replace(self._manifest, unsteady=list(self.unsteady)).steady_measures

    def _repeat(self, rows: list[Row]) -> list[Row]:
        jobs = []
        for row in rows:
            name, methods = self._ids[row["scenario"]], [self._names[row["method"]]]
            labels = self._manifest.scenarios[name]
            jobs.append(Job(self._scenarios[name], labels, row["replicate"], methods))
        return self._rows(self._lines(jobs))

    def _lines(self, jobs: list[Job]) -> list[bytes]:
        finished = list(run_jobs(self._pool, self._plan, iter(jobs), len(jobs)))
        self._seconds += sum(done.seconds for done in finished)
        return [line for done in finished for line in done.lines.splitlines(keepends=True)]

    def _rows(self, lines: list[bytes]) -> list[Row]:
        return list(folder.parse(lines, self._manifest).to_dict("records"))


def was_stopped(error: str) -> bool:
    """By its machine, which says nothing of the method."""
    return error.startswith(("TimeoutError", "MemoryError", "TerminatedWorker", "KilledWorker"))


def describe_change(method: str, stored: Row, repeated: Row, found: list[str]) -> str:
    """The end of the sentence "It differs in its ..."."""
    where = f"replicate {stored['replicate']}"
    if DRAW in found:
        return f"generator: {where} has other data"
    if OUTCOME in found:
        if repeated["error"]:
            return f"method {method!r}: {where} now fails, with {repeated['error'].rstrip('.')}"
        return f"method {method!r}: {where} no longer fails (delete failed rows to try them again)"
    if FIT in found:
        return f"method {method!r}: {where} has other estimates"
    name, suspect = found[0], "measure" if stored[EVIDENCE] else "generator, or its measure"
    change = f"{where} had {stored[name]:.7g}, and now has {repeated[name]:.7g}"
    return f"method {method!r}, or its {suspect} {name!r}: {change}"


def _spread(table: pd.DataFrame) -> pd.DataFrame:
    """By method: its successes if it has any, the latest and then a scenario after another."""
    has_failed = table["error"] != ""
    table = table[~has_failed | has_failed.groupby(table["method"]).transform("all")]
    is_older = table.duplicated("method", keep="last")
    shuffled = table.assign(
        _is_older=is_older, _lot=pd.util.hash_pandas_object(table[["scenario", "replicate"]], False)
    ).sort_values("_lot")
    shuffled["_turn"] = shuffled.groupby(["method", "scenario"]).cumcount()
    kept = shuffled.sort_values(["_is_older", "_turn", "_lot"]).groupby("method").head(_MANY)
    return table.loc[kept.index]


def _spelt(label: Any) -> Any:
    if isinstance(label, str) and label.startswith(("[", "{")):
        with suppress(ValueError, SyntaxError):
            return literal_eval(label)
    return label


def _not_reproducible(what: str) -> str:
    return (
        f"{what} is not reproducible: one replicate, run twice, gave two results. It must take "
        "all its randomness from random_state."
    )


def _unchecked(path: Path) -> str:
    return f"So {path} cannot be checked for a change, and is left as it is."
