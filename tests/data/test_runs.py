"""A table with a row per period is fitted as the spells that it was cut from."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import expand
from problems import random_problem, split_spells
from scipy import sparse

import dsurv
from dsurv.solvers.likelihood.problem import read_problem


def problem_of(X, y, weight, **options):
    settings = {"link": "logit", "baseline": dsurv.PSpline(), "groups": None}
    return read_problem(X, y, sample_weight=weight, weight_type="frequency", **settings, **options)


@given(seed=st.integers(0, 10**6), is_sparse=st.booleans())
def test_every_cell_keeps_its_row_and_its_outcome(seed, is_sparse):
    rng, n = np.random.default_rng(seed), 150
    subject, period = np.divmod(rng.permutation(200)[:n], 10)  # in any order, and with gaps
    X, weight = 1.0 * (rng.random((n, 3)) < 0.1), rng.choice([0.0, 1, 1, 1, 1, 2], n)
    cause, group = rng.choice([0] * 8 + [1, 2], n), subject // 4 + 9 * (period > 6)
    has_frailty = seed % 2
    y = dsurv.make_target(
        period + 1, cause > 0, entry=period, subject=subject, cause=None if has_frailty else cause
    )
    options = {"frailty": group, "frailty_at": "entry"} if has_frailty else {}
    spells = problem_of(sparse.csr_array(X) if is_sparse else X, y, weight, **options).spells
    found = [
        (subject[row], t, *X[row], w, group[row] * has_frailty, event and t == last)
        for row, times, w, event in zip(
            spells.rows,
            (spells.times[a:b] for a, b in zip(spells.first, spells.stop, strict=True)),
            spells.weight,
            spells.event,
            strict=True,
        )
        for last in times[-1:]
        for t in times
    ]
    cells = np.column_stack([subject, period + 1, X, weight, group * has_frailty, cause > 0])
    assert len(spells.rows) < np.count_nonzero(weight)
    assert sorted(found) == sorted(map(tuple, cells[weight > 0]))
    if spells.n_causes == 2:
        by_cause = [np.bincount(period, weight * (cause == k), 10) for k in (1, 2)]
        assert_allclose(spells.events().reshape(2, -1), np.array(by_cause)[:, spells.times - 1])


def test_cut_spells_are_whole_again():
    X, y, weight = random_problem(0)
    cut_X, cut_y, row = split_spells(X, y, 0)
    whole, joined = problem_of(X, y, weight).spells, problem_of(cut_X, cut_y, weight[row]).spells
    assert_array_equal(row[joined.rows], whole.rows)
    assert_array_equal([joined.first, joined.stop], [whole.first, whole.stop])


def test_a_split_may_leave_out_part_of_a_subject():
    X, y, _ = random_problem(1)
    X, y, row = split_spells(X, y, 1)
    train, test = np.flatnonzero((row < 50) & (y["time"] < 6)), np.flatnonzero(row >= 50)
    problem = problem_of(pd.DataFrame(X), y, None)
    fitted, held_out = problem.split(problem.resamples([(train, test)], 0, bootstrap=False)[0])
    assert fitted.spells.n_cells == len(expand(X[train], y[train]).row)
    assert held_out.n_cells == len(expand(X[test], y[test]).row)
