"""A row that sets the peers' times and estimates against ours."""

import numpy as np

from bench import peers, report, table
from bench.peers import Answer
from bench.report import Row
from bench.workloads import Table


def row(name: str, cells: Table, answers: dict[str, Answer], ours: Answer, rough: int = 0) -> Row:
    """Each peer's cell is its time, and in brackets its largest difference in any estimate.

    The first `rough` peers answer another question, so they are shown but not raced.
    """
    shown = report.times(answers)
    for column, answer in zip(shown, answers.values(), strict=True):
        if answer.get("stopped"):
            shown[column] = f"over {shown[column]}"
            continue
        # The peers' columns were divided by their sds.
        units = {"coef": cells.sd, "std_error": cells.sd} | ({"sd": 1} if "sd" in ours else {})
        gaps = [np.ravel(np.divide(answer[key], units[key])) - np.ravel(ours[key]) for key in units]
        shown[column] += f" ({np.abs(np.concatenate(gaps)).max():.0e})"
    before, peer = (
        {"Subjects": f"{len(cells.y):,}"} | shown,
        report.fastest(list(answers.values())[rough:]),
    )
    after = {"MB: dsurv": table.megabytes(ours["peak"])}
    result = report.contest(name, before, peer, {peers.BEST: ours}, after)
    if peer.get("stopped"):
        result.cells["Speed-up"] = f"over {result.cells['Speed-up']}"
    return result
