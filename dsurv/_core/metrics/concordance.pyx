"""Counts concordant pairs in O(n log n), with Fenwick's (1994) tree over the risk set."""

from dsurv._core.common.runtime cimport Arena, doubles_of, flags_of, indices_of

import numpy as np

cdef struct Controls:
    double* tree
    double* tied
    Py_ssize_t size
    double total
    Py_ssize_t count  # exact, whereas the weights of those who left may not cancel

cdef struct Move:
    # A row's time or its entry, with all that the walk needs, so that it reads memory in order.
    double moment
    double weight  # negative for an entry
    Py_ssize_t rank
    bint is_case
    bint outlasts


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
        Py_ssize_t n = len(scores), stop = len(moments), start, row, i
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
        Move* moves = <Move*>arena.allocate(stop * sizeof(Move))
        Controls controls = Controls(arena.doubles(n), arena.doubles(n), 1, 0.0, 0)
    with nogil:
        gap *= 0.5 * max(-score[by_score[0]], score[by_score[n - 1]])  # halves cannot overflow
        for i in range(1, n):
            controls.size += 0.5 * score[by_score[i]] - 0.5 * score[by_score[i - 1]] > gap
            rank[by_score[i]] = controls.size - 1
        for i in range(stop):
            row = by_time[i] if by_time[i] < n else entrant[by_time[i] - n]
            moves[i] = Move(
                moment[by_time[i]], weights[row], rank[row], is_case[row], outlasts[row]
            )
            if by_time[i] >= n:  # an entry that is tied with its own time waits for that to join
                moves[i].weight, moves[i].is_case = -weights[row], False
                moves[i].outlasts = outlasts[row] or moves[i].moment < moment[row] * (1.0 - tie)
        while stop:
            start = stop - 1
            while start and moves[start - 1].moment >= moves[start].moment * (1.0 - tie):
                start -= 1
            # Those who outlast a moment join the controls and its entrants leave them, then its
            # events are cases, and then the others join.
            for i in range(start, stop):
                if moves[i].outlasts:
                    change(&controls, moves[i].rank, moves[i].weight)
            for i in range(start, stop if controls.count > 0 else start):
                if moves[i].is_case:
                    out[by_time[i]] = below(&controls, moves[i].rank)
                    out[n + by_time[i]] = controls.total
            for i in range(start, stop):
                if not moves[i].outlasts:
                    change(&controls, moves[i].rank, moves[i].weight)
            stop = start
    return counts
