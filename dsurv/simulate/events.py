"""Draws when events come and of which cause, and cuts follow-up into spells."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dsurv._core.common.arrays import Floats, Indices, Matrix
from dsurv.data.checks import MAX_DRAWN
from dsurv.data.spells import MAX_CELLS


class Events(NamedTuple):
    subject: Indices
    time: Indices
    eta: Floats  # in that period, a column for each cause


def draw_events(
    values: Matrix,
    effects: Floats,
    levels: Floats,
    frailty: Floats | None,
    entered: Indices,
    escape: Callable[[Floats], Floats],
    recurrent: bool,
    generator: np.random.Generator,
) -> Events:
    """The events before any censoring.

    `levels` is (causes, periods), and `effects` is (causes, p) or (periods, causes, p).
    """
    n, last_entry = len(values), entered.max(initial=0)
    if n * levels.size > MAX_CELLS:
        raise ValueError(
            f"{n:,} subjects with {levels.size:,} hazards each are past the limit of "
            f"{MAX_CELLS:,} person-periods. Draw fewer subjects or periods."
        )
    varies = values.ndim == 3 or effects.ndim == 3
    steady = np.zeros((len(levels), n)) if varies else np.array([values @ coef for coef in effects])
    if frailty is not None:
        steady += frailty

    # The event comes when the chance of getting this far falls below a uniform draw.
    rows, spare, found = np.arange(n), 1 / (1 - generator.random(n)), []
    n_events = 0
    for t, level in enumerate(levels.T):
        eta = steady + level[:, None]
        if varies:
            now = values[rows, t] if values.ndim == 3 else values[rows]
            eta += [now @ coef for coef in (effects[t] if effects.ndim == 3 else effects)]
        # The odds of any event are the sum of the causes' odds.
        overall = eta[0] if len(level) == 1 else np.logaddexp.reduce(eta)
        if t < last_entry:
            overall = np.where(entered[rows] <= t, overall, -np.inf)
        spare *= escape(overall)
        failed = np.flatnonzero(fails := spare < 1)
        found.append((rows[failed], np.full(len(failed), t + 1), eta.T[failed]))
        if recurrent:
            if (n_events := n_events + len(failed)) > MAX_DRAWN:
                raise ValueError(
                    f"By period {t + 1:,} the events are past the limit of {MAX_DRAWN:,}. "
                    "Lower baseline, or draw fewer subjects or periods."
                )
            spare[failed] = 1 / (1 - generator.random(len(failed)))
        else:
            rows, steady = rows.compress(~fails), steady.compress(~fails, -1)
            spare = spare.compress(~fails, -1)
    return Events(*map(np.concatenate, zip(*found, strict=True)))


def draw_causes(log_hazards: Floats, generator: np.random.Generator) -> Indices:
    """A column of each row, in proportion to its hazard (Gumbel-max: Yellott, 1977)."""
    return np.argmax(log_hazards + generator.gumbel(size=log_hazards.shape), axis=1)


def cut_spells(
    events: Events, entered: Indices, last: Indices, by_period: bool
) -> tuple[Indices, Indices, Indices, Indices]:
    """Each spell's subject, entry and time, and its place in `events` or else -1.

    A spell ends at an event and at the subject's `last` period, or else in every period.
    """
    span = int(last.max()) + 1
    seen = np.flatnonzero(events.time <= last[events.subject])
    event_cells = events.subject[seen] * span + events.time[seen]
    if by_period:
        periods = np.arange(span)
        ends = np.flatnonzero((entered[:, None] < periods) & (periods <= last[:, None]))
    else:
        ends = np.union1d(event_cells, np.arange(len(last)) * span + last)
    subject, time = np.divmod(ends, span)
    entry = np.where(np.diff(subject, prepend=-1), entered[subject], np.roll(time, 1))
    place = np.full(len(ends), -1)
    place[np.searchsorted(ends, event_cells)] = seen
    return subject, entry, time, place
