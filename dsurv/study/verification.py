"""Runs some of a folder's fits again, so that it never holds two methods under one name."""

import warnings
from ast import literal_eval
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from dsurv.study import evidence, folder
from dsurv.study.evidence import DRAW, FIT, OUTCOME, Row
from dsurv.study.identity import is_opaque, outline, scenario_id
from dsurv.study.manifest import BUILT_IN, EVIDENCE, Manifest, refusal
from dsurv.study.replicate import Job, Plan, Replicate, Scenario
from dsurv.study.workers import Pool, run_jobs

# The least numbers of a method's fits that are repeated: always; and where its settings or dsurv's
# version have changed, or the first were quick. A change may show in only some replicates.
_FEW, _MANY = 6, 60
_FAILURES = 2  # that are among the first
_QUICK = 0.3  # seconds
_FEWEST_WITNESSES = 3
_DRAWN = "generator or its arguments"


class Verifier:
    """`manifest` is the study that the folder would hold after this run."""

    def __init__(self, pool: Pool, plan: Plan, manifest: Manifest) -> None:
        self._pool, self._plan, self._manifest = pool, plan, manifest
        self._ids, self._names = list(manifest.scenarios), list(manifest.methods)
        self._scenarios = {scenario.id: scenario for scenario in plan.scenarios}
        self._scenarios |= {scenario.id: scenario for scenario in self._others()}
        self._seconds = 0.0

    def check_folder(self, path: Path) -> None:
        """Refuse it unless its stored fits come out the same again."""
        if not (path / folder.MANIFEST).exists():
            return
        stored = folder.read_manifest(path)
        sample, draws, has_rows = self._sample(path)
        is_renamed = outline(stored.generator) != outline(self._manifest.generator)
        if sample.empty and has_rows and is_renamed:
            raise refusal(path, "generator")
        if sample.empty and has_rows and stored.fixed != self._manifest.fixed:
            raise refusal(path, "fixed arguments")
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
            few, self._seconds = max(_FEW, rows["scenario"].nunique() + _FAILURES + 1), 0.0
            compared = self._check_fits(path, rows, slice(few))
            before, now = stored.methods[name], self._manifest.methods[name]
            if before != now or stored.version != self._manifest.version or self._seconds < _QUICK:
                compared += self._check_fits(path, rows, slice(few, None))
            if not compared and outline(before) != outline(now):
                raise refusal(path, f"method {name!r}")

    def witnesses(self, *, is_shard: bool) -> bytes:
        """The lines of fits that all shards share, in every scenario. The first is run twice.

        A method that is not reproducible is told so: a shard of it could never be merged.
        """
        numbers = range(min(self._manifest.replicates, _FEWEST_WITNESSES))
        wanted = max(len(self._plan.scenarios), _FEWEST_WITNESSES) if is_shard else 1
        places = ((number, scenario) for number in numbers for scenario in self._plan.scenarios)
        jobs = [
            Job(scenario, self._manifest.scenarios[scenario.id], number, list(self._plan.methods))
            for number, scenario in islice(places, wanted)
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
        """The folder's scenarios that this run leaves out, where their labels tell their values."""
        keys, labels = self._manifest.keys, self._manifest.scenarios
        fixed = {
            k: value for k, value in self._plan.scenarios[0].arguments.items() if k not in keys
        }
        known = {
            (key, repr(label)): scenario.arguments.get(key)
            for scenario in self._plan.scenarios
            for key, label in zip(keys, labels[scenario.id], strict=True)
        }
        for name in labels.keys() - self._scenarios.keys():
            pairs = list(zip(keys, labels[name], strict=True))
            new = [label for key, label in pairs if (key, repr(label)) not in known]
            values = {key: known.get((key, repr(label)), _spelt(label)) for key, label in pairs}
            arguments = fixed | {key: value for key, value in values.items() if value is not None}
            # Text may stand for a path or a date, which only the id can rule out.
            is_sure = not any(isinstance(_spelt(label), str) for label in new)
            if is_sure or (not any(map(is_opaque, new)) and scenario_id(arguments) == name):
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
            raise refusal(path, f"{_DRAWN}: replicate {row['replicate']} now has other data")

    def _check_fits(self, path: Path, table: pd.DataFrame, part: slice) -> int:
        """Return how many could be compared."""
        measures, compared = self._manifest.steady_measures, 0
        sizes = evidence.usual_sizes(table, measures)
        rows: list[Row] = list(table[part].to_dict("records"))
        for stored, repeated in zip(rows, self._repeat(rows), strict=True):
            if was_stopped(repeated["error"]):
                continue
            compared += 1
            if found := evidence.differences(stored, repeated, measures, sizes):
                if (problem := self._unrepeatable(repeated, *self._repeat([stored]))) is not None:
                    raise ValueError(f"{problem} {_unchecked(path)}")
                name = self._names[stored["method"]]
                raise refusal(path, describe_change(name, stored, repeated, found))
        return compared

    def _unrepeatable(self, first: Row, second: Row) -> str | None:
        """Say why, if two runs of a fit differ."""
        found = evidence.differences(first, second, self._manifest.steady_measures, {})
        if not found or was_stopped(first["error"]) or was_stopped(second["error"]):
            return None
        if DRAW in found:
            return _not_reproducible("The generator")
        method = f"The method {self._names[first['method']]!r}"
        if any(self._manifest.measures.get(name, BUILT_IN) == BUILT_IN for name in found):
            return _not_reproducible(method)
        problem = _not_reproducible(f"{method}, or the measure {found[0]!r},")
        return f"{problem} If that measure is a timing, give the study unchecked={found}."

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
        return f"{_DRAWN}: {where} has other data"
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
    """By method: its latest fit, a few failures, and then one scenario after another."""
    lots = pd.util.hash_pandas_object(table[["scenario", "replicate"]], index=False)
    order = table[["method", "scenario"]].assign(
        is_older=table.duplicated("method", keep="last"), has_failed=table["error"] != "", lot=lots
    )
    order = order.sort_values(["has_failed", "lot"])
    is_early = order["has_failed"] & (
        order.groupby(["method", "has_failed"]).cumcount() < _FAILURES
    )
    order["turn"] = order.groupby(["method", "scenario"]).cumcount().where(~is_early, -1)
    order = order.sort_values(["is_older", "turn", "lot"])
    return table.loc[
        order.index[(order.groupby("method").cumcount() < _MANY) | (order["turn"] <= 0)]
    ]


def _spelt(label: Any) -> Any:
    if isinstance(label, str) and label.startswith("[") and not is_opaque(label):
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
