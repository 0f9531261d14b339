"""A study's folder: a manifest, and a CSV file of results that only ever grows."""

import csv
import io
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from threading import Event
from time import monotonic
from typing import Any

import numpy as np
import pandas as pd

from dsurv._core.common.arrays import Flags
from dsurv.data.checks import MAX_OUTPUT
from dsurv.study.locking import in_use, locked
from dsurv.study.manifest import Manifest

MANIFEST, SUMMARY, FIGURE = "study.json", "summary.csv", "figure1.png"
RESULTS = "replicates.csv"
WITNESSES = "witnesses.csv"

_CHUNK_ROWS = 10_000
_SYNC_SECONDS = 5.0


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise ValueError(f"{folder} holds no study: it has no {MANIFEST}.")
    return Manifest.read(folder / MANIFEST)


def as_lines(rows: Iterable[Iterable[Any]]) -> bytes:
    """CSV, with numbers that read back exactly and a blank for NaN."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        ["" if cell != cell else cell for cell in row] for row in rows
    )
    return text.getvalue().encode()


def read_chunks(
    folder: Path, manifest: Manifest, name: str = RESULTS
) -> Iterator[tuple[list[bytes], pd.DataFrame]]:
    """Yield lines of the results, and the table that they make. A torn last line is left out.

    `scenario` and `method` come as places in the manifest. Lines of format 1 get blank evidence.
    """
    path, columns = folder / name, manifest.columns
    if not path.exists():
        return
    with path.open("rb") as file:
        has_evidence = _is_header(header := file.readline(), columns)
        if not (has_evidence or _is_header(header, columns[:-1])):
            raise ValueError(
                f"{path} does not have the columns that {MANIFEST} lists, on a line that ends "
                "with a line feed. Was it edited?"
            )
        seen = np.zeros(manifest.shape, dtype=bool)
        while chunk := list(islice(file, _CHUNK_ROWS)):
            try:
                if b"\r" in chunk[-1].rstrip():  # or many rows would pass for one torn line
                    raise ValueError("its lines do not end with a line feed")
                if not (lines := [line for line in chunk if line.endswith(b"\n") and line.strip()]):
                    continue
                if not has_evidence:
                    lines = [line.rstrip(b"\r\n") + b",\n" for line in lines]
                table = parse(lines, manifest)
                _mark_once(seen, table, lines)
            except (ValueError, OverflowError, csv.Error) as error:
                raise ValueError(
                    f"{path} is damaged: {error}. Restore it, or delete the bad rows."
                ) from error
            yield lines, table


def _is_header(line: bytes, columns: list[str]) -> bool:
    """Or the start of one, which an interrupted run may leave."""
    if not line.endswith(b"\n"):
        return as_lines([columns]).startswith(line)
    text = line.decode("utf-8-sig", "replace").rstrip("\r\n")
    return "\r" not in text and next(csv.reader([text])) == columns


def _mark_once(seen: Flags, table: pd.DataFrame, lines: list[bytes]) -> None:
    fits = np.ravel_multi_index(places(table), seen.shape)
    if (repeated := seen.flat[fits] | pd.Index(fits).duplicated()).any():
        raise ValueError(f"it holds a fit twice, as in {lines[repeated.argmax()].decode()[:60]!r}")
    seen.flat[fits] = True


def parse(lines: list[bytes], manifest: Manifest) -> pd.DataFrame:
    rows, columns = [*csv.reader(map(bytes.decode, lines), strict=True)], manifest.columns
    if len(rows) != len(lines) or any(len(row) != len(columns) for row in rows):
        raise ValueError(f"a line does not have {len(columns)} fields")
    table: dict[str, Any] = {name: [row[k] for row in rows] for k, name in enumerate(columns)}
    for name in manifest.measures:
        table[name] = np.array([float(cell or "nan") for cell in table[name]])
    table["replicate"] = np.array(list(map(int, table["replicate"])), dtype=np.int64)
    for name, known in (("scenario", manifest.scenarios), ("method", manifest.methods)):
        table[name] = pd.Index(list(known)).get_indexer(list(table[name]))
    lowest = min(table[name].min(initial=0) for name in ("scenario", "method", "replicate"))
    if lowest < 0 or table["replicate"].max(initial=-1) >= manifest.replicates:
        raise ValueError(f"it has a scenario, method or replicate that {MANIFEST} lacks")
    return pd.DataFrame(table).astype(dict.fromkeys(columns[-3:], str))


def places(table: pd.DataFrame) -> tuple[Any, ...]:
    return tuple(table[name].to_numpy() for name in ("replicate", "scenario", "method"))


def stamp(folder: Path) -> tuple[int, ...] | None:
    """It changes whenever the results do."""
    if not (folder / RESULTS).exists():
        return None
    state = (folder / RESULTS).stat()
    return state.st_ino, state.st_size, state.st_mtime_ns


def replace_file(path: Path, content: bytes | Iterable[bytes]) -> None:
    """An interrupted write leaves the old file whole."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.writelines([content] if isinstance(content, bytes) else content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


@dataclass
class Writer:
    """Appends results. `done` is (replicates, scenarios, methods), in the manifest's order."""

    manifest: Manifest
    done: Flags
    _file: io.BufferedRandom
    _is_lost: Event
    _synced: float = field(default_factory=monotonic)

    def append(self, lines: bytes) -> None:
        if self._is_lost.is_set():
            raise in_use(Path(self._file.name).parent)
        self._file.write(lines)
        self._file.flush()
        if monotonic() - self._synced > _SYNC_SECONDS:
            self.sync()

    def sync(self) -> None:
        os.fsync(self._file.fileno())
        self._synced = monotonic()


def joined(folder: Path, manifest: Manifest) -> Manifest:
    """The study that the folder would hold after this one has run, or else an error."""
    if (folder / MANIFEST).exists():
        manifest = read_manifest(folder).extended(manifest, folder)
    elif taken := [name for name in (RESULTS, SUMMARY, FIGURE) if (folder / name).exists()]:
        raise ValueError(
            f"{folder} holds a {taken[0]} of no study, which this run would overwrite. "
            "Choose another folder."
        )
    if (count := math.prod(manifest.shape)) > MAX_OUTPUT:
        raise ValueError(
            f"The study has {count:,} fits, past the limit of {MAX_OUTPUT:,}. "
            "Ask for fewer replicates."
        )
    return manifest


@contextmanager
def writing(folder: Path, manifest: Manifest, checked: tuple[int, ...] | None) -> Iterator[Writer]:
    """Hold the folder alone. Its results must still be those that were `checked`, by `stamp`."""
    joined(folder, manifest)  # a folder that is refused stays untouched
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder) as is_lost:
        if stamp(folder) != checked:
            raise in_use(folder)
        manifest = joined(folder, manifest)
        done = np.zeros(manifest.shape, dtype=bool)
        for _, table in read_chunks(folder, manifest):
            done[places(table)] = True
        replace_file(folder / MANIFEST, manifest.text().encode())
        _add_evidence_column(folder, manifest)
        with (folder / RESULTS).open("a+b") as file:
            file.seek(0)
            end = sum(len(line) for line in file if line.endswith(b"\n"))
            file.truncate(end)
            writer = Writer(manifest, done, file, is_lost)
            if not end:
                writer.append(as_lines([manifest.columns]))
            yield writer
            writer.sync()


def _add_evidence_column(folder: Path, manifest: Manifest) -> None:
    """To the results of format 1."""
    if stamp(folder) is None:
        return
    with (folder / RESULTS).open("rb") as file:
        if _is_header(file.readline(), manifest.columns):
            return
    lines = (b"".join(lines) for lines, _ in read_chunks(folder, manifest))
    replace_file(folder / RESULTS, chain([as_lines([manifest.columns])], lines))
