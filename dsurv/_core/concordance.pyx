"""Counts concordant pairs in O(n log n), with a Fenwick tree over the risk set."""

from dsurv._core.runtime cimport Arena, doubles_of, flags_of, indices_of

import numpy as np

cdef struct Controls:
    double* tree
    double* tied
    Py_ssize_t size
    double total
    Py_ssize_t count  # exact, whereas the weights of those who left may not cancel

cdef enum:  # where a row stands, walking back in time
    WAITING = 0
    CONTROL = 1
    GONE = 2


cdef inline void change(Controls* controls, Py_ssize_t rank, double weight) noexcept nogil:
    controls.tied[rank] += weight
    controls.total += weight
    controls.count += 1 if weight > 0.0 else -1
    while rank < controls.size:
        controls.tree[rank] += weight
        rank |= rank + 1


cdef inline double below(const Controls* controls, Py_ssize_t rank) noexcept nogil:
    """With half of the ties."""
    cdef double total = 0.5 * controls.tied[rank]
    while rank > 0:
        total += controls.tree[rank - 1]
        rank &= rank - 1
    return total


def count_pairs(moments, late, scores, weight, event, outlasts_ties, rounding, risk_rounding):
    """Return, for each row with an event, the weight of its lower controls and of them all.

    `moments` holds each row's time, and then the entries of the rows `late`. Those that differ by
    the share `rounding` are tied, as are scores by the share `risk_rounding` of the largest.
    """
    cdef:
        Py_ssize_t n = len(scores), stop = len(moments), start, row, i, step
        const double* moment = doubles_of(moments, stop)
        const double* score = doubles_of(scores, n)
        const double* weights = doubles_of(weight, n)
        const Py_ssize_t* entrant = indices_of(late, stop - n)
        const char* is_case = flags_of(event, n)
        const char* outlasts = flags_of(outlasts_ties, n)
        double tie = rounding, gap = risk_rounding
    orders, counts = (moments.argsort(), scores.argsort()), np.zeros((2, n))
    cdef:
        const Py_ssize_t* by_time = indices_of(orders[0], stop)
        const Py_ssize_t* by_score = indices_of(orders[1], n)
        double* out = doubles_of(counts, 2 * n)
        Arena arena = Arena()
        Py_ssize_t* rank = arena.indices(n)
        char* state = <char*>arena.allocate(n)
        Controls controls = Controls(arena.doubles(n), arena.doubles(n), 1, 0.0, 0)
    with nogil:
        gap *= 0.5 * max(-score[by_score[0]], score[by_score[n - 1]])  # halves cannot overflow
        for i in range(1, n):
            controls.size += 0.5 * score[by_score[i]] - 0.5 * score[by_score[i - 1]] > gap
            rank[by_score[i]] = controls.size - 1
        while stop:
            start = stop - 1
            while start and moment[by_time[start - 1]] >= moment[by_time[start]] * (1.0 - tie):
                start -= 1
            # Those who outlast a moment join the controls and its entrants leave them, then its
            # events are cases, and then the others join.
            for step in range(3):
                for i in range(start, stop):
                    row = by_time[i]
                    if row >= n:
                        row = entrant[row - n]
                        if state[row] == CONTROL:
                            change(&controls, rank[row], -weights[row])
                        state[row] = GONE
                    elif step == 1:
                        if is_case[row] and controls.count:
                            out[row], out[n + row] = below(&controls, rank[row]), controls.total
                    elif state[row] == WAITING and (step or outlasts[row]):
                        change(&controls, rank[row], weights[row])
                        state[row] = CONTROL
            stop = start
    return counts
