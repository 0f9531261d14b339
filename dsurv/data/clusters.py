"""The independent units behind a robust variance."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dsurv._core.common.arrays import Floats, Indices
from dsurv.data.episodes import starts_of_runs
from dsurv.data.outcome import Outcome
from dsurv.data.resampling import frequencies


@dataclass(frozen=True)
class Clusters:
    of_row: Indices
    copies: Floats  # by cluster: how many independent units it stands for

    def batches(
        self, rows: Indices, weight: Floats, size: int
    ) -> Iterator[tuple[Indices, Indices, Floats]]:
        """Yield whole clusters, about `size` of the `rows` at a time.

        That is their places in `rows`, where each cluster starts among those, and the factor on
        each row's score for which the squares of the clusters' sums add up to the variance.
        """
        order = np.argsort(self.of_row[rows], kind="stable")
        codes = self.of_row[rows[order]]
        starts = np.append(np.flatnonzero(starts_of_runs(codes)), len(rows))
        cuts = np.unique(np.searchsorted(starts, [*range(0, len(rows), size), len(rows)]))
        for low, high in pairwise(cuts):
            batch = slice(starts[low], starts[high])
            scale = weight[order[batch]] / np.sqrt(self.copies[codes[batch]])
            yield order[batch], starts[low:high] - starts[low], scale


def has_recurrence(outcome: Outcome, weight: Floats) -> bool:
    """Whether some subject has several events, which may depend on each other."""
    if outcome.subject is None:
        return False
    return bool(np.bincount(outcome.subject[outcome.event & (weight > 0)]).max() > 1)


def make_clusters(cluster: Indices | None, subject: Indices | None, weight: Floats) -> Clusters:
    """A weight repeats a row within its cluster, or else repeats the whole subject."""
    if cluster is not None:
        if len(np.unique(cluster[weight > 0])) < 2:
            raise ValueError("cluster has one value only, so no variance between clusters exists.")
        return Clusters(cluster, np.ones(cluster.max() + 1))
    codes = np.arange(len(weight)) if subject is None else subject
    return Clusters(codes, frequencies(codes, weight))
