"""The outcome: one spell per row."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsurv._core.common.arrays import Flags, Floats, Indices
from dsurv.data.checks import (
    as_column,
    as_finite,
    check_length,
    check_one_spelling,
    check_same_index,
    first_row,
    is_missing,
    listed,
    plain,
    tidy,
)

Target = NDArray[np.void]

MAX_CAUSES = 20

_AS_DURATION = "Give it as numbers; for dates, as in (end - start).dt.days."
_RESTARTS = (
    "If the clock restarts in each row (gap times), or the rows are different members of a group, "
    "leave subject out and name that column as the model's cluster=."
)
_EVENT_WORDS = {"1", "y", "yes", "true", "event", "dead", "died", "death", "deceased", "failed"}
_CENSORING_WORDS = {"0", "n", "no", "false", "none", "alive", "living", "censor", "censored"}
_REVERSING_NAMES = ("cens", "alive", "surviv")  # in such a column, "yes" may mean no event


class Outcome(NamedTuple):
    time: Floats
    event: Flags
    entry: Floats
    subject: Indices | None  # codes from 0, in order of first appearance
    cause: Indices | None = None  # places in `causes`; 0 where there is no event
    causes: NDArray[Any] | None = None  # the labels that events have, sorted


def make_target(
    time: Any, event: Any, *, entry: Any = 0, subject: Any = None, cause: Any = None
) -> Target:
    """Build the outcome `y`, a structured array with a row per spell.

    Parameters
    ----------
    time : array-like
        The spell's last period. A censored row survived that period in full.
    event : array-like of bool or 0/1
        Whether the event happened in period `time`.
    entry : number or array-like
        The spell covers the periods `entry + 1` to `time`.
    subject : array-like, optional
        Who each spell belongs to, where a subject has several. Resampling keeps them together.
    cause : array-like of numbers or text, optional
        Which of several competing events it was. It is read only where `event` is true.

    Returns
    -------
    A structured array with the fields `event` and `time`, as in scikit-survival, and then
    `entry`, `subject` and `cause` where they are given.
    """
    check_same_index(time=time, event=event, entry=entry, subject=subject, cause=cause)
    labels = None if subject is None else read_labels("subject", subject)
    outcome = _checked(time, event, entry, labels, cause)
    fields: dict[str, NDArray[Any]] = {"event": outcome.event, "time": outcome.time}
    if np.ndim(entry) or entry:
        fields["entry"] = outcome.entry
    if labels is not None:
        fields["subject"] = labels
    if outcome.cause is not None and outcome.causes is not None:
        fields["cause"] = np.zeros(len(outcome.time), outcome.causes.dtype)
        fields["cause"][outcome.event] = outcome.causes[outcome.cause[outcome.event]]
    y = np.empty(len(outcome.time), [(name, column.dtype) for name, column in fields.items()])
    for name, column in fields.items():
        y[name] = column
    return y


def read_outcome(y: Any) -> Outcome:
    """Check an array from `make_target` or scikit-survival, which may have been edited since."""
    names = y.dtype.names if isinstance(y, np.ndarray) else None
    if names and {"event", "time"} <= set(names) <= {"event", "time", "entry", "subject", "cause"}:
        return _checked(
            y["time"].copy(),  # a field is neither contiguous nor aligned, which slows every pass
            y["event"].copy(),
            y["entry"] if "entry" in names else 0,
            y["subject"] if "subject" in names else None,
            y["cause"] if "cause" in names else None,
        )
    if names and len(names) == 2 and y.dtype[0].kind == "b":
        return _checked(y[names[1]], y[names[0]], 0, None, None)
    raise TypeError(
        "y must be a structured array of events and times: "
        "build it with dsurv.make_target(time=..., event=...)."
    )


def _checked(time: Any, event: Any, entry: Any, labels: NDArray[Any] | None, cause: Any) -> Outcome:
    times = as_finite("time", time, _AS_DURATION)
    if not len(times):
        raise ValueError("time has no rows, so there is nothing to fit.")
    if np.asarray(time).dtype.kind == "b":
        raise TypeError("time holds True and False. Were time and event given the other way round?")
    events = read_events(event)
    check_length("event", events, "time", len(times))
    if np.ndim(entry):
        entries = as_finite("entry", entry, _AS_DURATION)
        check_length("entry", entries, "time", len(times))
    else:
        (common,) = as_finite("entry", [entry], _AS_DURATION)
        entries = np.full(len(times), common) if common else np.zeros(len(times))  # take no memory
    for name, column in (("time", times), ("entry", entries)):
        if (column < 0).any():
            row = first_row(column < 0)
            raise ValueError(
                f"{name} is negative in row {row} ({column[row]:g}). "
                "Correct it, or count time and entry from an earlier origin."
            )
    check_nonempty_spells(entries, times)
    codes = None
    if labels is not None:
        check_length("subject", labels, "time", len(times))
        codes = label_codes(labels)
        _check_no_overlap(entries, times, codes, labels)
    if cause is None:
        return Outcome(times, events, entries, codes)
    return Outcome(times, events, entries, codes, *_read_causes(cause, events))


def _read_causes(cause: Any, event: Flags) -> tuple[Indices, NDArray[Any]]:
    # In a list of text, NumPy would turn a missing value into the text "nan".
    column = as_column("cause", np.array(cause, object) if isinstance(cause, list) else cause)
    check_length("cause", column, "time", len(event))
    rows = np.flatnonzero(event)
    labels = column[rows]
    if labels.dtype.kind not in "iubfU":
        items = [np.nan if is_missing(item) else item for item in labels.tolist()]
        labels = np.array(items, object)
        if all(isinstance(item, Real) for item in items):
            labels = labels.astype(float)
        else:
            labels = np.where(labels != labels, "", labels).astype(str)
    missing = np.strings.strip(labels) == "" if labels.dtype.kind == "U" else labels != labels
    if missing.any():
        raise ValueError(
            f"cause is missing in row {rows[first_row(missing)]}, which has an event. Give it a "
            "cause, such as 'unknown'."
        )
    causes, codes = np.unique(labels, return_inverse=True)
    if len(causes) > MAX_CAUSES:
        raise ValueError(
            f"cause has {len(causes):,} values, past the limit of {MAX_CAUSES}. Merge rare causes."
        )
    if causes.dtype.kind == "U":
        check_one_spelling("cause", causes.tolist(), lambda k: int(rows[first_row(codes == k)]))
    if causes.dtype.kind == "f" and (np.abs(causes) < 2**53).all() and not (causes % 1).any():
        causes = causes.astype(np.int64)  # missing values had made floats of them
    every = np.zeros(len(event), np.intp)
    every[rows] = codes
    return every, causes


def find_cause(causes: NDArray[Any] | None, cause: Any) -> int:
    """The place of the label `cause` among `causes`."""
    if causes is None:
        raise ValueError(
            f"cause is {cause!r}, but there is only one kind of event. Leave it out, or build the "
            "outcome with make_target(..., cause=)."
        )
    if causes.dtype.kind == "U" and not isinstance(cause, Real | None):
        cause = str(cause)  # as make_target read a date or the like
    if np.ndim(cause) or is_missing(cause) or cause not in causes.tolist():
        raise ValueError(f"cause must be one of {listed(causes, MAX_CAUSES)}, not {cause!r}.")
    return causes.tolist().index(cause)


def check_nonempty_spells(entry: Floats, time: Floats) -> None:
    if (time <= entry).any():
        row = first_row(time < entry if (time < entry).any() else time == entry)
        raise ValueError(
            f"time must be after entry, but row {row} has time {time[row]:g} and entry "
            f"{entry[row]:g}. {_empty_spell_advice(entry, time)}"
        )


def _empty_spell_advice(entry: Floats, time: Floats) -> str:
    if (time < entry).any():
        if not (time > entry).any():
            return "Were time and entry given the other way round?"
        return (
            "Both count from one origin. If time holds each spell's length, pass entry + time; "
            "otherwise correct that row."
        )
    if (np.abs(np.rint([entry, time]) - [entry, time]) > 1e-9).any():
        # A shift by 1 would be a whole unit of real time, given to everyone.
        lengths = (time - entry)[time > entry]
        closed = ' with closed="left"' if entry[time == entry].any() else ""
        instant = lengths.min() / 2 if len(lengths) else 1e-6 * time.max()
        return (
            f"These are real times. For a discrete-time model, dsurv.discretize{closed} takes them "
            f"as they are. For Aalen's, pass time + {instant:.2g} * (time == entry)."
        )
    covers = "A spell covers the periods entry + 1 to time."
    if entry.min() > 0:
        return f"{covers} If entry is the first period at risk, pass entry - 1."
    if entry.any():
        return (
            f"{covers} If entry is the first period at risk, counted from 0, pass time + 1, since "
            "entry - 1 would be negative. If the row just has no follow-up, drop it."
        )
    return (
        f"{covers} If your periods start at 0, pass time + 1. Days or other durations can be "
        "grouped by dsurv.discretize, which takes a time of 0."
    )


def read_events(event: Any, column_of_table: Any = None) -> Flags:
    """`column_of_table` is the name of `event`, where the user gave a table and not the values."""
    column = as_column("event", event)
    if column.dtype.kind == "b":
        return column
    if column.dtype.kind in "iuf" and ((ones := column == 1) == column).all():
        return ones
    items = column.tolist()
    if texts := [row for row, item in enumerate(items) if isinstance(item, str)]:
        row = texts[0]
    else:
        codes = as_finite("event", column, "Give True or 1 for an event, and False or 0 for none.")
        if not (unknown := (codes != 0) & (codes != 1)).any():
            return codes == 1
        row = first_row(unknown)
        items = [int(code) if code.is_integer() else code for code in codes.tolist()]
    values = sorted({item for item in items if not is_missing(item)}, key=str)
    advice = _recoding(values, str(getattr(event, "name", "")), column_of_table)
    if any(map(is_missing, items)):
        advice = f"First fill in or drop the rows where it is missing. {advice}"
    raise (TypeError if texts else ValueError)(
        f"event must be 0 or 1, but row {row} is {items[row]!r}. "
        f"It holds {listed(values)}. {advice}"
    )


def _recoding(values: list[Any], name: str, column_of_table: Any) -> str:
    """Code to paste. It has a blank to fill in, unless the values say which is censoring."""
    if len(values) > MAX_CAUSES + 1:
        return "Were time and event given the other way round?"
    words = {value: tidy(str(value)) for value in values}
    censored = [value for value in values if words[value] in _CENSORING_WORDS]
    events = [value for value in values if words[value] in _EVENT_WORDS]
    if values == [1, 2]:  # as R's Surv reads them
        events = [2]
    elif len(values) == 2 and len(censored) == 1:
        events = [value for value in values if value not in censored]
    if any(word in tidy(name) for word in _REVERSING_NAMES):
        censored = events = []
    status = "status" if column_of_table is None else f"table[{column_of_table!r}]"
    if len(values) > 2:
        code = repr(censored[0]) if len(censored) == 1 else "<the code for censoring>"
        flags = f"({status} != {code})"
        fix = f"pass event={flags}, cause=status"
        if column_of_table is not None:
            keys = f"event='happened', cause={column_of_table!r}"
            fix = f"set table['happened'] = {flags} and pass {keys}"
        return f"If {code} is censoring and the others are causes, {fix}."
    code = repr(events[0]) if len(events) == 1 else "<the code for the event>"
    fix = "pass event=" if column_of_table is None else f"set {status} = "
    return f"If {code} is the event and the rest is censoring, {fix}({status} == {code})."


def read_labels(name: str, values: Any) -> NDArray[Any]:
    labels = as_column(name, values)
    if labels.dtype.kind in "iubU":
        return labels
    if labels.dtype.kind in "fmM":
        missing = labels != labels
    else:
        missing = np.array([is_missing(label) for label in labels.tolist()], dtype=bool)
        labels = labels.astype(str)
    if missing.any():
        raise ValueError(f"{name} is missing in row {first_row(missing)}. Give every row its own.")
    return labels


def label_codes(labels: NDArray[Any]) -> Indices:
    """Codes from 0, in order of first appearance."""
    # Neighbours usually share a label, so only the first of each run is sorted.
    is_new = np.concatenate([[True], labels[1:] != labels[:-1]])
    _, first, codes = np.unique(labels[is_new], return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[codes][np.cumsum(is_new) - 1]


def subject_order(subject: Indices, start: Floats) -> Indices:
    """Positions that sort rows by subject and then in time."""
    steps = np.diff(subject)
    if ((steps > 0) | ((steps == 0) & (start[1:] >= start[:-1]))).all():
        return np.arange(len(subject))
    return np.lexsort((start, subject))


def _check_no_overlap(entry: Floats, time: Floats, codes: Indices, labels: NDArray[Any]) -> None:
    order = subject_order(codes, entry)
    earlier, later = order[:-1], order[1:]
    # The allowance is for a time and the next entry that differ only by rounding.
    overlaps = (codes[earlier] == codes[later]) & (entry[later] < time[earlier] * (1 - 1e-14))
    if overlaps.any():
        a, b = earlier[first_row(overlaps)], later[first_row(overlaps)]
        raise ValueError(
            f"The spells of subject {plain(labels[a])!r} overlap: row {a} covers "
            f"({entry[a]:g}, {time[a]:g}] and row {b} covers ({entry[b]:g}, {time[b]:g}]. "
            f"{_overlap_advice(entry, time, codes)}"
        )


def _overlap_advice(entry: Floats, time: Floats, codes: Indices) -> str:
    order = subject_order(codes, time)
    same = np.diff(codes[order]) == 0
    steps = np.diff(time[order])[same]
    if np.diff(entry[order])[same].any():
        return f"Start each spell where the one before ends, and drop repeated rows. {_RESTARTS}"
    if (steps == 1).all():
        return "For a person-period table like this, pass entry=time - 1."
    # Times on one clock rise from row to row, which the lengths of gaps do only by chance.
    if steps.all() and (np.diff(order)[same] > 0).all():
        first = "entry" if entry.any() else "0"
        return (
            "If a subject's times are on one clock, set each spell's entry to the time of the one "
            f"before, as in entry=time.groupby(subject).shift().fillna({first}). {_RESTARTS}"
        )
    return _RESTARTS
