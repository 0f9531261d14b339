"""Competing risks against MNLogit and pydts on the expanded table, whose cost is not counted."""

from collections.abc import Iterator

from bench import agreement, peers, workloads
from bench.report import Row

PEERS = {
    "`MNLogit`, statsmodels": ("statsmodels", "multinomial"),
    "`DataExpansionFitter`, pydts": ("pydts", "DataExpansionFitter"),
    "`TwoStagesFitter`, pydts": ("pydts", "TwoStagesFitter"),
}
CASES = workloads.SUBJECTS


def measure(name: str) -> Iterator[Row]:
    data = workloads.draw_competing(name)
    cells = workloads.expand(data.X, data.y)
    arrays = cells.arrays() | {"outcome": cells.event * data.y["cause"][cells.row]}
    with peers.shared(**arrays) as folder:
        answers = {peer: peers.run(*job, folder) for peer, job in PEERS.items()}
        ours = peers.run("ours", "competing", folder)
    yield agreement.row("competing", cells, answers, ours)
