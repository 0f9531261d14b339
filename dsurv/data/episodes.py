"""Unbroken stretches of follow-up, whatever spells they were cut into."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv.data.event_times import ROUNDING
from dsurv.data.outcome import Outcome, subject_order


class Episodes(NamedTuple):
    """Each lasts from `entry` to an event or to censoring, with its last spell's weight."""

    entry: Floats
    time: Floats
    event: Flags
    weight: Floats


def rows_by_subject(outcome: Outcome, weight: Floats) -> Indices:
    """The rows that have weight, by subject and then in time."""
    rows = np.flatnonzero(weight > 0)
    if outcome.subject is None:
        return rows
    return rows[subject_order(outcome.subject[rows], outcome.entry[rows])]


def first_rows(outcome: Outcome, weight: Floats) -> Indices:
    """Each subject's earliest row that has weight, in order of first appearance."""
    rows = rows_by_subject(outcome, weight)
    return rows if outcome.subject is None else rows[starts_of_runs(outcome.subject[rows])]


def starts_of_runs(values: Indices) -> Flags:
    return np.diff(values, prepend=values[:1] - 1) != 0


class Chains:
    """The spells that make up each episode: `rows`, cut at `starts`.

    A subject's adjoining spells form one episode. An event or a gap ends it.
    """

    def __init__(self, outcome: Outcome, weight: Floats) -> None:
        self.rows = rows = rows_by_subject(outcome, weight)
        self.is_last = np.ones(len(rows), dtype=bool)
        if outcome.subject is not None:
            this, following = rows[:-1], rows[1:]
            self.is_last[:-1] = (
                outcome.event[this]
                | (np.diff(outcome.subject[rows]) != 0)
                | (outcome.entry[following] > outcome.time[this] * (1 + ROUNDING))
            )
        elif len(rows) == len(weight):  # each row is an episode
            self.starts = self.last_rows = rows
            self.episodes = Episodes(outcome.entry, outcome.time, outcome.event, weight)
            return
        self.starts, self.last_rows = np.flatnonzero(np.roll(self.is_last, 1)), rows[self.is_last]
        self.episodes = Episodes(
            outcome.entry[rows[self.starts]],
            outcome.time[self.last_rows],
            outcome.event[self.last_rows],
            weight[self.last_rows],
        )

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """A value for each episode, repeated for each of its `rows`."""
        if len(self.starts) == len(self.rows):
            return values
        return np.repeat(values, np.diff(self.starts, append=len(self.rows)))


def censored_rows(outcome: Outcome, weight: Floats) -> Flags:
    """Where follow-up stops without an event, unlike a spell that the next one continues."""
    if outcome.subject is None:
        return ~outcome.event
    is_last = np.zeros(len(weight), dtype=bool)
    is_last[Chains(outcome, weight).last_rows] = True
    return is_last & ~outcome.event
