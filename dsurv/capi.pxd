"""dsurv's Cython interface: fit a discrete-time hazard, and predict from it, without the GIL.

    from dsurv cimport capi

Only the two `prepare` functions need the GIL. Each returns a model, which must be kept alive while
it is used. Different models can be used from different threads at once; one model can predict from
several threads, but not while it is being fitted.

A function that returns -1 has raised a Python exception, which is the only time that it takes the
GIL. Ctrl-C is left to the caller. Later releases add functions, and keep these as they are.
"""

# X and y are as for dsurv.lasso_path, with one kind of event. `options` may be None, or hold link,
# baseline, groups, sample_weight, penalty, l1_ratio, penalty_factor, standardize, tol and
# prior_scale. The model starts as the fit at `alpha_max`.
cdef object prepare_lasso(object X, object y, dict options)

# The options are link, baseline, groups, sample_weight and learning_rate. The model starts as a
# constant hazard.
cdef object prepare_boosting(object X, object y, dict options)

cdef Py_ssize_t n_columns(object model) except -1 nogil
cdef Py_ssize_t n_periods(object model) except -1 nogil
cdef long long first_period(object model) except -1 nogil

# The least penalty that keeps every penalised column out.
cdef double alpha_max(object model) except -1.0 nogil

# Fit the lasso at `alpha`, starting from the last one; falling penalties are quickest.
# Returns 1 if the optimality conditions were met, and 0 if not.
cdef int fit_lasso(object model, double alpha) except -1 nogil

# Fit the columns that the last `fit_lasso` selected without their penalty. Returns as it does.
cdef int refit(object model) except -1 nogil

# Run `count` more iterations. Returns 0.
cdef int boost(object model, Py_ssize_t count) except -1 nogil

# Copy out the latest fit: n_columns coefficients in X's units, and the baseline at X = 0 in each
# of n_periods periods. Returns 0.
cdef int get_fit(object model, double* coef, double* baseline) except -1 nogil

# `rows` is n_rows by n_columns, and `out` is n_rows by n_periods, both C-contiguous. Return 0.
cdef int predict_hazard(
    object model, const double* rows, Py_ssize_t n_rows, double* out
) except -1 nogil
cdef int predict_survival(
    object model, const double* rows, Py_ssize_t n_rows, double* out
) except -1 nogil
