"""Where a frailty is normal when some enter late: at the origin, or among those who enter."""

from dataclasses import replace

import numpy as np

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv.data.frailty import Intercepts
from dsurv.data.outcome import Outcome
from dsurv.data.spells import Spells

_LARGEST_ERROR = 0.25  # of the cumulative hazard before entry, for the average entrant
_MOST_LOST = 0.25  # events before entry, among the other members of the average subject's cluster
_LARGEST_SET = 5  # clusters that all have one size up to this, such as twins, have lost nobody

_AMONG_ENTRANTS = "frailty_at='entry' to take the frailty as normal among those who enter"
_AS_SURVIVORS = "frailty_at='origin'"


def opens_follow_up(subject: Indices | None, first: Indices | Floats) -> Flags:
    """Whether each spell is its subject's earliest."""
    if subject is None:
        return np.ones(len(first), bool)
    earliest = np.full(subject.max() + 1, first.max())
    np.minimum.at(earliest, subject, first)
    return first == earliest[subject]


def settle_entries(
    intercepts: Intercepts, outcome: Outcome, spells: Spells, is_sampling: bool
) -> Intercepts:
    """Resolve "auto", and mark the rows whose survival to entry the likelihood is given."""
    is_auto, at_entry = intercepts.normal_at == "auto", replace(intercepts, normal_at="entry")
    if intercepts.normal_at == "entry":
        return intercepts
    subject = None if outcome.subject is None else outcome.subject[spells.rows]
    is_late = opens_follow_up(subject, spells.first) & (spells.first > 0)
    recurs = subject is not None and _goes_on_after_events(subject, spells)
    if intercepts.sd == 0 or not is_late.any():
        # To enter a study of recurrent events, nobody has to have been spared.
        return at_entry if is_auto and recurs else replace(intercepts, normal_at="origin")
    if is_auto:
        cluster = intercepts.of_row[spells.rows]
        if recurs:
            raise ValueError(
                f"Events recur, and row {spells.rows[is_late].min()} is a subject's late first "
                f"entry. Pass {_AS_SURVIVORS} if only those with no event so far could enter, or "
                f"else {_AMONG_ENTRANTS}."
            )
        if subject is None:
            continuations = _count_continuations(cluster, spells)
            if continuations == np.count_nonzero(is_late):  # so nobody does enter late
                return at_entry
            _check_rows_are_subjects(cluster, spells, continuations)
        _check_hazard_is_seen(spells, is_late)
        _check_clusters_are_whole(cluster, spells, is_late, 1.0 if is_sampling else spells.weight)
    survivors = np.zeros(len(intercepts.of_row), bool)
    survivors[spells.rows] = is_late
    return replace(intercepts, normal_at="origin", survivors=survivors)


def _goes_on_after_events(subject: Indices, spells: Spells) -> bool:
    last = np.zeros(subject.max() + 1, np.intp)
    np.maximum.at(last, subject, spells.stop)
    return bool((spells.stop < last[subject])[spells.event].any())


def _count_continuations(cluster: Indices, spells: Spells) -> int:
    """The most rows that can each start where another of their cluster ends."""
    base = cluster * (len(spells.times) + 1)
    starts, n_starts = np.unique_counts(base + spells.first)
    ends, n_ends = np.unique_counts(base + spells.stop)
    _, in_starts, in_ends = np.intersect1d(starts, ends, assume_unique=True, return_indices=True)
    return int(np.minimum(n_starts[in_starts], n_ends[in_ends]).sum())


def _check_rows_are_subjects(cluster: Indices, spells: Spells, continuations: int) -> None:
    """Subjects' spells meet end to end only by chance, and some are at risk side by side."""
    is_late, size = spells.first > 0, len(spells.times) + 1
    sizes, ending = np.bincount(cluster), np.bincount(spells.stop, minlength=size) / len(cluster)
    by_chance = np.sum(1 - (1 - ending[spells.first[is_late]]) ** (sizes[cluster[is_late]] - 1))
    bar = min(1.25 * by_chance + 3 * np.sqrt(by_chance), np.count_nonzero(is_late) / 2)
    starts, ends = np.sort(cluster * size + spells.first), np.sort(cluster * size + spells.stop)
    if continuations > bar or (sizes.max() > 1 and (starts[1:] >= ends[:-1]).all()):
        raise ValueError(
            "y has no subject, and rows that enter late may continue others of their cluster. A "
            "frailty must tell those from late entries: pass make_target(..., subject=). Or pass "
            f"{_AS_SURVIVORS} if each row is a subject of its own, or {_AMONG_ENTRANTS}."
        )


def _at_entry(by_period: Floats, spells: Spells, is_late: Flags) -> Floats:
    """Each spell's sum over the periods that it was given to have survived."""
    return np.cumulative_sum(by_period, include_initial=True)[spells.first] * is_late


def _check_hazard_is_seen(spells: Spells, is_late: Flags) -> None:
    """The selection before entry rests on the hazard there, which only those at risk show."""
    is_empty, hazard = spells.at_risk(weighted=False) == 0, sum(spells.hazards)
    variances = np.divide(hazard, spells.at_risk(), np.zeros(len(is_empty)), where=~is_empty)
    errors = np.sqrt(_at_entry(variances, spells, is_late))
    errors += _at_entry(np.where(is_empty, hazard, 0.0), spells, is_late)
    is_entry = is_late | (spells.first == 0)
    if np.average(errors, weights=spells.weight * is_entry) > _LARGEST_ERROR:
        waiting = is_late.sum() - np.bincount(spells.first, is_late, len(is_empty)).cumsum()
        period = spells.times[np.argmax(waiting / (spells.at_risk() + 1))]
        raise ValueError(
            f"Few or none are at risk around period {period}, before others enter, so the data "
            f"cannot tell how many of the frail left by then. Start follow-up later, or pass "
            f"{_AMONG_ENTRANTS}, or {_AS_SURVIVORS} to rely on the baseline there."
        )


def _check_clusters_are_whole(
    cluster: Indices, spells: Spells, is_late: Flags, copies: Floats | float
) -> None:
    """The members' survival tells of a cluster's frailty only if none is missing.

    Where some are, it makes the cluster seem far less frail than it is, and the baseline higher.
    """
    sizes = np.bincount(cluster, (is_late | (spells.first == 0)) * copies)
    if sizes.max() <= _LARGEST_SET and np.ptp(sizes[sizes > 0]) == 0:
        return
    at_risk = spells.at_risk()
    hazards = np.divide(spells.events(), at_risk, np.zeros(len(at_risk)), where=at_risk > 0)
    chances, largest = _at_entry(hazards, spells, is_late), np.zeros(len(sizes))
    np.maximum.at(largest, cluster, chances)
    if np.average(np.bincount(cluster, chances * copies) - largest, weights=sizes) > _MOST_LOST:
        raise ValueError(
            "Clusters may have lost members who had the event before they could enter. If a "
            f"cluster is seen whoever it lost, as a hospital is, pass {_AMONG_ENTRANTS}. If it is "
            f"seen only when all its members last until entry, pass {_AS_SURVIVORS}."
        )
