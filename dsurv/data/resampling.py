"""Resamples of subjects, as pairs of weights on the rows: (to fit, to score)."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dsurv._core.common.arrays import Floats, Indices
from dsurv.data.checks import Seed, check_count, make_generator

MAX_RESAMPLES = 10_000
MAX_COPIES = 1_000_000  # past this many in all, each copy of a subject stands for several

# Called when needed, so that memory does not grow with the number of resamples.
Resample = Callable[[], tuple[Floats, Floats]]


@dataclass(frozen=True)
class Subjects:
    """Weights are frequencies, so a subject of weight 3 is drawn as three copies."""

    of_row: Indices
    of_copy: Indices
    weight_per_copy: Floats  # by row

    def row_weights(self, times_drawn: Any) -> Floats:
        drawn = np.bincount(self.of_copy, times_drawn, len(self.of_row))
        return drawn[self.of_row] * self.weight_per_copy


def frequencies(subject: Indices, weight: Floats) -> Floats:
    """How many people each subject stands for: its rows' least positive weight, or else inf."""
    least = np.full(subject.max() + 1, np.inf)
    np.minimum.at(least, subject, np.where(weight > 0, weight, np.inf))
    return least


def _subjects(subject: Indices | None, weight: Floats, are_clusters: bool) -> Subjects:
    codes = np.arange(len(weight)) if subject is None else subject
    least = frequencies(codes, weight)
    present = least < np.inf
    frequency = least[present] * min(1.0, MAX_COPIES / least[present].sum())
    copies = np.zeros(len(least), np.intp)
    copies[present] = 1 if are_clusters else np.maximum(frequency, 1.0)
    of_copy = np.repeat(np.arange(len(least)), copies)
    if len(of_copy) < 2:
        raise ValueError(
            "Resampling needs at least two subjects or clusters. Give a fixed number instead."
        )
    return Subjects(codes, of_copy, weight / np.maximum(copies, 1)[codes])


def _bootstrap(subjects: Subjects, seed: int) -> tuple[Floats, Floats]:
    """Fit on a draw with replacement, and score on those left out (Efron 1983)."""
    generator, n = np.random.default_rng(seed), len(subjects.of_copy)
    drawn = np.ones(n, np.intp)
    while drawn.all():  # someone must be left to score on
        drawn = np.bincount(generator.integers(n, size=n), minlength=n)
    return subjects.row_weights(drawn), subjects.row_weights(drawn == 0)


def _fold(subjects: Subjects, folds: Indices, fold: int) -> tuple[Floats, Floats]:
    return subjects.row_weights(folds != fold), subjects.row_weights(folds == fold)


def _split(weight: Floats, train: Indices, test: Indices) -> tuple[Floats, Floats]:
    n = len(weight)
    return weight * np.bincount(train, minlength=n), weight * np.bincount(test, minlength=n)


def make_resamples(
    cv: Any,
    *,
    bootstrap: bool,
    subject: Indices | None,
    event: Any,
    weight: Floats,
    random_state: Seed,
    cluster: Indices | None = None,
) -> list[Resample]:
    """`cv` is a number of resamples or folds, a splitter, or (train, test) pairs of rows.

    Clusters, where there are any, are drawn in place of subjects.
    """
    subject = subject if cluster is None else cluster
    if not isinstance(cv, numbers.Number):
        return _given_splits(cv, subject, event, weight)
    count = check_count("cv", cv, 1 if bootstrap else 2, MAX_RESAMPLES)
    generator = make_generator(random_state)
    subjects = _subjects(subject, weight, are_clusters=cluster is not None)
    if bootstrap:
        seeds = generator.integers(2**63, size=count).tolist()
        return [partial(_bootstrap, subjects, seed) for seed in seeds]
    # Dealt round after sorting by outcome, so that every fold gets its share of events.
    n = len(subjects.of_copy)
    events = np.bincount(subjects.of_row, event & (weight > 0))[subjects.of_copy] > 0
    shuffled = generator.permutation(n)
    folds = np.empty(n, np.intp)
    folds[shuffled[np.argsort(events[shuffled], kind="stable")]] = np.arange(n) % count
    return [partial(_fold, subjects, folds, fold) for fold in range(min(count, n))]


def _given_splits(cv: Any, subject: Indices | None, event: Any, weight: Floats) -> list[Resample]:
    n = len(weight)
    if isinstance(cv, str) or not (hasattr(cv, "split") or np.iterable(cv)):
        raise TypeError(f"cv must be a number, a splitter or (train, test) pairs, not {cv!r}.")
    if hasattr(cv, "split"):
        # The splitter is shown subjects, not rows, so that it cannot part one; unless it holds a
        # fold for each row, as PredefinedSplit does.
        n_given = len(getattr(cv, "test_fold", []))
        codes = np.arange(n) if subject is None or n_given == n else subject
        if n_given not in (0, codes.max() + 1):
            raise ValueError(f"cv has folds for {n_given:,} rows, but y has {n:,}.")
        had_event = np.bincount(codes, event) > 0
        takes_groups = "Group" in type(cv).__name__
        groups = np.arange(len(had_event)) if takes_groups else None
        arguments = had_event[:, None], had_event, groups
        if hasattr(cv, "get_n_splits"):
            _check_split_count(cv.get_n_splits(*arguments))
        cv = (
            [np.flatnonzero(np.isin(codes, side)) for side in split]
            for split in cv.split(*arguments)
        )
    resamples: list[Resample] = []
    for number, split in enumerate(cv):
        _check_split_count(number + 1)
        try:
            train, test = (np.arange(n)[np.asarray(side)] for side in split)
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(
                f"Split {number} of cv is not a (train, test) pair of positions among {n} rows."
            ) from error
        if not (weight[train].any() and weight[test].any()):
            raise ValueError(f"Split {number} of cv leaves nothing to fit, or nothing to score.")
        if subject is not None and np.isin(subject[test], subject[train]).any():
            raise ValueError(
                f"Split {number} of cv has spells of one subject on both sides, which leaks. "
                "Split subjects, or pass a number or a splitter."
            )
        resamples.append(partial(_split, weight, train, test))
    if not resamples:
        raise ValueError("cv holds no split. A generator runs out after one fit: pass a list.")
    return resamples


def _check_split_count(count: int) -> None:
    if count > MAX_RESAMPLES:
        raise ValueError(f"cv has splits past the limit of {MAX_RESAMPLES:,}. Use fewer.")
