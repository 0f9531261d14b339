"""What a suite reports: rows of tables, printed as they come and kept for `bench.publish`."""

import json
import os
import platform
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bench import peers, table
from bench.peers import Answer

ROOT = Path(__file__).parent.parent
KEPT = ROOT / "results/bench"
BUILD_NAMES = {"avx512": "AVX-512", "avx2": "AVX2", "base": "Portable"}


@dataclass
class Row:
    table: str
    cells: dict[str, str]  # by column; the first names the row
    speed_ups: dict[str, float] = field(default_factory=dict)  # by build, for the chart

    @property
    def name(self) -> str:
        return next(iter(self.cells.values()))


def fastest(answers: Iterable[Answer]) -> Answer:
    return min(answers, key=lambda answer: answer["seconds"])


def times(answers: dict[str, Answer]) -> dict[str, str]:
    """A column for each peer, headed by its name and version."""
    return {
        f"{name} {answer['version']}": table.seconds(answer["seconds"])
        for name, answer in answers.items()
    }


def contest(
    name: str,
    before: dict[str, str],
    peer: Answer,
    ours: dict[str, Answer],
    after: dict[str, str],
) -> Row:
    """A row of table `name` with our time and speed-up in each build, the best build first."""
    speed_ups = {build: peer["seconds"] / answer["seconds"] for build, answer in ours.items()}
    best, *others = ours
    cells = {"dsurv": table.seconds(ours[best]["seconds"])}
    cells["Speed-up"] = table.ratio(speed_ups[best])
    for build in others:
        cells[BUILD_NAMES[build]] = table.timed_ratio(ours[build]["seconds"], speed_ups[build])
    return Row(name, before | cells | after, speed_ups)


def machine() -> str:
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0]
    name = cpu.strip(": \t") or platform.machine()
    build = BUILD_NAMES[peers.BEST]
    return f"{os.cpu_count()} cores ({name}) under {platform.system()}, in the {build} build"


def kept(suite: str) -> dict[str, dict[str, Any]]:
    """By case, its rows and the machine that they were measured on."""
    file = KEPT / f"{suite}.json"
    return json.loads(file.read_text()) if file.exists() else {}


def keep(suite: str, case: str, rows: list[Row]) -> None:
    """Replace one case's results, and leave the suite's others."""
    cases = kept(suite) | {case: {"machine": machine(), "rows": list(map(asdict, rows))}}
    KEPT.mkdir(parents=True, exist_ok=True)
    (KEPT / f"{suite}.json").write_text(json.dumps(cases, indent=1))
