"""Gathers the results of shards into one folder."""

import csv
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from os import PathLike
from pathlib import Path

from dsurv.study import folder
from dsurv.study.results import Results


def merge_results(out: str | PathLike[str], others: Iterable[str | PathLike[str]] = ()) -> Results:
    """Copy into `out` what it lacks from its own shards, and from the folders `others` and theirs.

    Nothing is removed, so it can be repeated as more shards finish.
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
    with folder.writing(target, whole) as writer:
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
