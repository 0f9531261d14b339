# The body of each build; setup.py gives the builds their compiler flags.

from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport fabs, sqrt

from dsurv._core.kernels.table cimport (
    CLOGLOG, CURVATURE, LOGIT, LOSS, PAD, PROBIT, SLOPE,
    Band, Columns, Kernels, Sweep, Tiles, columns_of, padded,
)

include "functions.pxi"
include "links.pxi"
include "sweep.pxi"
include "dense.pxi"

cdef Kernels table = Kernels(
    lanes=LANES, set_baseline=set_baseline, sweep=sweep, sum_periods=sum_periods, dot=dot,
    axpy=axpy, multiply=multiply, track=track, dots=dots, combine=combine, gram=gram,
    forward=forward, backward=backward, standardize=standardize,
)
capsule = PyCapsule_New(&table, "dsurv.kernels", NULL)
