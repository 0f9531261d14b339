# The body of each build; setup.py gives the builds their compiler flags.

from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport NAN, fabs, sqrt
from libc.string cimport memcpy, memset

from dsurv._core.kernels.table cimport (
    CLOGLOG, CURVATURE, LCURVE, LOGIT, LOSS, MAX_CAUSES, MAX_TERMS, PAD, PROBIT, GRADIENT,
    GRADIENT_ONLY, N_NODES, N_POWERS, N_TIME_NODES, N_WEIGHED, Band, Block, Columns, Kernels,
    Layers, Projection, Series, Spectra, Sweep, Tiles, Triangle, column, columns_of, padded,
)

include "functions.pxi"
include "links.pxi"
include "causes.pxi"
include "series.pxi"
include "layers.pxi"
include "sweep.pxi"
include "dense.pxi"
include "triangle.pxi"
include "spectra.pxi"
include "jacobi.pxi"
include "tridiagonal.pxi"

cdef Kernels table = Kernels(
    chances=chances, sum_factors=sum_factors, sum_lines=sum_lines, sum_moments=sum_moments,
    weigh_terms=weigh_terms,
    lanes=LANES, set_baseline=set_baseline, sweep=sweep, sum_periods=sum_periods, dot=dot,
    axpy=axpy, multiply=multiply, track=track, dots=dots, combine=combine, gram=gram,
    forward=forward, backward=backward, standardize=standardize, absorb=absorb,
    solve_rows=solve_rows, solve_upper=solve_upper, rotate=rotate,
    project_events=project_events, choose_ridge=choose_ridge, trace_curves=trace_curves,
    solve_rotated=solve_rotated, form_gram=form_gram, reflect=reflect,
    absorb_block=absorb_block, solve_block=solve_block, take_factor=take_factor,
    find_spectrum=find_spectrum, solve_tridiagonal=solve_tridiagonal,
    exponentiate=exponentiate, add_product=add_product,
)
capsule = PyCapsule_New(&table, "dsurv.kernels", NULL)
