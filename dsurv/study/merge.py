"""Gathers the results of shards into one folder."""

import csv
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from os import PathLike
from pathlib import Path

import pandas as pd

from dsurv.study import evidence, folder
from dsurv.study.evidence import Row
from dsurv.study.manifest import Manifest, refusal
from dsurv.study.results import Results
from dsurv.study.verification import describe_change, was_stopped

_SHARED_REPLICATES = 3  # the first ones, which any whole run has, and a shard's witnesses

type Cell = tuple[int, int]  # a scenario and a method, whose replicates are averaged


def merge_results(out: str | PathLike[str], others: Iterable[str | PathLike[str]] = ()) -> Results:
    """Copy into `out` what it lacks from its own shards, and from the folders `others` and theirs.

    Nothing is removed, so it can be repeated as more shards finish. Folders that disagree on a fit
    that both have run are refused.
    """
    target = Path(out)
    given = [Path(others)] if isinstance(others, str | PathLike) else list(map(Path, others))
    shards = f"shard-*/{folder.MANIFEST}"
    sources = sorted(target.glob(shards))
    for other in given:
        found = [*other.glob(folder.MANIFEST), *sorted(other.glob(shards))]
        if not found:
            raise ValueError(f"{other} holds no study and no shard.")
        sources += found
    manifests = {
        path.parent: folder.read_manifest(path.parent)
        for path in sources
        if path.parent.resolve() != target.resolve()
    }
    if not manifests:
        raise ValueError(f"{target} has no shards, and no other folder was given.")
    whole = next(iter(manifests.values()))
    for source, manifest in manifests.items():
        whole = whole.extended(manifest, source)
    checked, whole = folder.stamp(target), folder.joined(target, whole)
    own = {target: folder.read_manifest(target)} if (target / folder.MANIFEST).exists() else {}
    _check_agreement(own | manifests, whole)
    with folder.writing(target, whole, checked) as writer:
        for source, manifest in manifests.items():
            stored = replace(writer.manifest, keys=manifest.keys)  # which may be in another order
            order = [stored.columns.index(name) for name in writer.manifest.columns]
            for lines, table in folder.read_chunks(source, stored):
                new = compress(lines, ~writer.done[folder.places(table)])
                rows = csv.reader(map(bytes.decode, new))
                writer.append(folder.as_lines([row[k] for k in order] for row in rows))
                writer.done[folder.places(table)] = True
        results = Results(target)
        results.write_summary()
    return results


def _check_agreement(manifests: dict[Path, Manifest], whole: Manifest) -> None:
    """Each folder must agree with those before it, on the fits of each method that they share."""
    seen: dict[tuple[int, int, int], Row] = {}
    holders: dict[Cell, Manifest] = {}  # the first folder with results in each
    by_method: dict[int, Manifest] = {}
    for source, manifest in manifests.items():
        table, cells = _early_fits(source, replace(whole, keys=manifest.keys))
        compared, new = set(), {}
        for place, rows in table.groupby("method"):
            name, sizes = list(whole.methods)[place], evidence.usual_sizes(rows, whole.measures)
            for row in rows.to_dict("records"):
                if (earlier := seen.get(key := (row["scenario"], row["replicate"], place))) is None:
                    new[key] = row
                elif found := evidence.differences(earlier, row, whole.steady_measures, sizes):
                    raise refusal(source, describe_change(name, earlier, row, found))
                else:
                    compared.add(key[::2])
        seen |= new
        checked = {method for _, method in compared}
        for cell in cells:
            # A method that is new to a scenario answers to where it has been run before.
            first = holders.get(cell) or (cell[1] not in checked and by_method.get(cell[1]))
            holders.setdefault(cell, manifest)
            by_method.setdefault(cell[1], manifest)
            if not first or cell in compared:
                continue
            name = list(whole.methods)[cell[1]]
            # There is nothing to go by but what the folders say.
            said = [
                (x.methods[name], x.generator, x.fixed, x.measures, x.version)
                for x in (first, manifest)
            ]
            if said[0] != said[1]:
                parts = (
                    f"method {name!r}",
                    "generator",
                    "fixed arguments",
                    "measures",
                    "version of dsurv",
                )
                differing = (part for part, a, b in zip(parts, *said, strict=True) if a != b)
                raise refusal(source, f"{' and '.join(differing)}, and shares no fit to compare")


def _early_fits(source: Path, manifest: Manifest) -> tuple[pd.DataFrame, set[Cell]]:
    """Those that other folders are likely to have run too; and the cells that have any rows."""
    tables, cells = [folder.parse([], manifest)], set()
    for name in (folder.RESULTS, folder.WITNESSES):
        for _, table in folder.read_chunks(source, manifest, name):
            cells |= set(zip(table["scenario"].tolist(), table["method"].tolist(), strict=True))
            is_early = table["replicate"] < _SHARED_REPLICATES
            tables.append(table[is_early & ~table["error"].map(was_stopped)])
    return pd.concat(tables), cells
