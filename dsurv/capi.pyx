"""The Cython interface, which capi.pxd documents."""

cimport cython
from cpython.object cimport PyObject, PyTypeObject
from libc.math cimport INFINITY, isfinite
from libc.string cimport memcpy

from dsurv._core.boosting.booster cimport Booster
from dsurv._core.likelihood.curves cimport chances
from dsurv._core.likelihood.design cimport Design
from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.newton.solver cimport Newton
from dsurv._core.selection.path cimport Path
from dsurv._core.common.runtime cimport Arena, doubles_of

import numpy as np

from dsurv._core.likelihood.cells import LINKS
from dsurv.solvers.lasso.path import DEFAULT_TOL, Lasso, make_penalty
from dsurv.solvers.boosting.learners import Learners
from dsurv.solvers.likelihood.penalised import DEFAULT_PRIOR_SCALE, FINAL_PRECISION
from dsurv.solvers.likelihood.problem import read_problem

_SHARED = {
    "link": "logit", "baseline": None, "groups": None, "sample_weight": None, "weight_type": "auto",
}
_LASSO = {
    "penalty": "lasso", "l1_ratio": 1.0, "penalty_factor": None, "standardize": True,
    "tol": DEFAULT_TOL, "prior_scale": DEFAULT_PRIOR_SCALE,
}


@cython.final
@cython.internal
cdef class Model:
    cdef Arena arena
    cdef object arrays
    cdef Design design
    cdef Path path  # this and the next for the lasso
    cdef Newton refitter
    cdef Booster booster
    cdef int link
    cdef Py_ssize_t p, q
    cdef long long first_period
    cdef double tolerance, precision, rate, armijo
    cdef const double* limits  # the periods whose baseline is infinite
    cdef const double* ridges
    cdef double* coef
    cdef double* baseline
    cdef double* scratch

    def __init__(self, problem, Design design, limits):
        self.arena, self.arrays, self.design = Arena(), [limits], design
        self.p, self.q, self.first_period = design.n_columns, len(limits), problem.spells.times[0]
        self.link, self.limits = LINKS[problem.link.name], doubles_of(limits, self.q)
        self.coef, self.baseline = self.arena.doubles(self.p), self.arena.doubles(self.q)
        self.scratch = self.arena.doubles(self.p)
        design.watch.work = -INFINITY  # so that it never takes the GIL to look for Ctrl-C

    cdef void take(self, const double* coef, const double* baseline) noexcept nogil:
        """Keep a fit that is in the core's terms."""
        cdef double shift = 0.0
        cdef Py_ssize_t j
        for j in range(self.design.n_groups):
            self.design.report(j, coef, self.scratch, self.coef)
        for j in range(self.p):
            shift += self.coef[self.design.order[j]] * self.design.centre[j]
        for j in range(self.q):
            self.baseline[j] = self.limits[j] if self.limits[j] else baseline[0] - shift
            baseline += self.limits[j] == 0.0

    cdef int fit_lasso(self, double alpha) except -1 nogil:
        cdef int converged = self.path.reach(alpha)
        self.take(self.path.solver.coef, self.path.solver.baseline)
        return converged

    cdef int refit(self) except -1 nogil:
        cdef Py_ssize_t g
        for g in range(self.design.n_groups):
            self.scratch[g] = self.path.length(g)
        self.refitter.set_ridges(self.ridges)
        self.refitter.restrict(self.scratch)
        cdef int converged = self.refitter.solve(self.tolerance, self.precision)
        self.take(self.refitter.coef, self.refitter.baseline)
        return converged

    cdef int boost(self, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t _
        for _ in range(count):
            self.booster.advance(self.rate, self.armijo)
        self.take(self.booster.coef, self.booster.baseline)
        return 0

    cdef int predict(
        self, const double* rows, Py_ssize_t n_rows, double* out, bint survival
    ) except -1 nogil:
        cdef double score
        cdef Py_ssize_t i, t
        for i in range(n_rows):
            score = kernels.dot(rows + i * self.p, self.coef, self.p)
            if not isfinite(score):
                with gil:
                    raise ValueError(f"Row {i} of rows holds a missing or infinite value.")
            for t in range(self.q):
                out[t] = self.baseline[t] + score
            chances(self.link, not survival, out, out, self.q)
            for t in range(1, self.q if survival else 0):
                out[t] *= out[t - 1]
            out += self.q
        return 0


def _read(X, y, options, defaults):
    settings = _SHARED | defaults
    if unknown := sorted(set(options or ()) - set(settings)):
        raise TypeError(f"options holds {unknown[0]!r}, but takes only {', '.join(settings)}.")
    settings |= options or {}
    problem = read_problem(X, y, **{name: settings[name] for name in _SHARED})
    if problem.spells.n_causes > 1:
        raise ValueError("The Cython interface takes one kind of event. Use dsurv.lasso_path.")
    return problem, settings


cdef object prepare_lasso(object X, object y, dict options):
    problem, settings = _read(X, y, options, _LASSO)
    names = "l1_ratio", "penalty_factor", "standardize", "tol", "penalty"
    lasso = Lasso(problem, make_penalty(problem, *[settings[name] for name in names]))
    likelihood = lasso.likelihood
    cdef Model model = Model(problem, likelihood.design, likelihood.limits)
    model.path, model.refitter = lasso.core, likelihood.solver()
    model.tolerance, model.precision = likelihood.tolerance(FINAL_PRECISION), FINAL_PRECISION
    model.arrays.append(np.full(model.p, likelihood.prior_ridge(settings["prior_scale"])))
    model.ridges = doubles_of(model.arrays[1], model.p)
    model.take(model.path.solver.coef, model.path.solver.baseline)
    return model


cdef object prepare_boosting(object X, object y, dict options):
    problem, settings = _read(X, y, options, {"learning_rate": None})
    learners = Learners(problem, settings["learning_rate"])
    cdef Model model = Model(problem, problem.design(), np.zeros(len(problem.spells.times)))
    model.booster = learners.booster(problem, model.design, None, learners.start(problem.spells))
    model.rate, model.armijo = learners.rate, learners.armijo
    model.boost(0)
    return model


cdef PyTypeObject* MODEL = <PyTypeObject*>Model


cdef int check(object model) except -1 nogil:
    if (<PyObject*>model).ob_type != MODEL:
        with gil:
            raise TypeError("model must come from prepare_lasso or prepare_boosting.")
    return 0


cdef int check_kind(object model, bint is_lasso) except -1 nogil:
    check(model)
    if ((<Model>model).path is not None) != is_lasso:
        with gil:
            raise TypeError(f"model must come from prepare_{'lasso' if is_lasso else 'boosting'}.")
    return 0


cdef Py_ssize_t n_columns(object model) except -1 nogil:
    check(model)
    return (<Model>model).p


cdef Py_ssize_t n_periods(object model) except -1 nogil:
    check(model)
    return (<Model>model).q


cdef long long first_period(object model) except -1 nogil:
    check(model)
    return (<Model>model).first_period


cdef double alpha_max(object model) except -1.0 nogil:
    check_kind(model, True)
    return (<Model>model).path.alpha_max


cdef int fit_lasso(object model, double alpha) except -1 nogil:
    check_kind(model, True)
    if not 0.0 <= alpha < INFINITY:
        with gil:
            raise ValueError(f"alpha must be a finite number of at least 0, not {alpha}.")
    return (<Model>model).fit_lasso(alpha)


cdef int refit(object model) except -1 nogil:
    check_kind(model, True)
    return (<Model>model).refit()


cdef int boost(object model, Py_ssize_t count) except -1 nogil:
    check_kind(model, False)
    return (<Model>model).boost(count)


cdef int get_fit(object model, double* coef, double* baseline) except -1 nogil:
    check(model)
    memcpy(coef, (<Model>model).coef, (<Model>model).p * sizeof(double))
    memcpy(baseline, (<Model>model).baseline, (<Model>model).q * sizeof(double))
    return 0


cdef int predict_hazard(
    object model, const double* rows, Py_ssize_t n_rows, double* out
) except -1 nogil:
    check(model)
    return (<Model>model).predict(rows, n_rows, out, False)


cdef int predict_survival(
    object model, const double* rows, Py_ssize_t n_rows, double* out
) except -1 nogil:
    check(model)
    return (<Model>model).predict(rows, n_rows, out, True)
