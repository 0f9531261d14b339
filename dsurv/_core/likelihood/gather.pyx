"""Copies a dense X into the sweep's order of rows, and standardises it on the way."""

cimport numpy as cnp
from libc.stdlib cimport llabs

from dsurv._core.kernels.dispatch cimport kernels
from dsurv._core.kernels.table cimport PAD
from dsurv._core.common.runtime cimport indices_of
from dsurv._core.common.tasks cimport run_tasks, threads_for

cnp.import_array()

cdef Py_ssize_t STRIP_SIZE = 32768  # doubles

cdef struct Source:
    const char* data
    Py_ssize_t row_stride
    Py_ssize_t column_stride
    bint is_single

cdef struct Copy:
    # Strips of `width` columns, from column `first` up to `stop`.
    Source source
    const Py_ssize_t* fitted
    Py_ssize_t n_fitted
    const Py_ssize_t* held
    Py_ssize_t n_held
    const Py_ssize_t* order
    Slab slab
    double* centre
    double* scale
    Py_ssize_t first
    Py_ssize_t stop
    Py_ssize_t width


cdef void gather(
    Source source, const Py_ssize_t* rows, Py_ssize_t n, const Py_ssize_t* columns,
    Py_ssize_t p, double* out, Py_ssize_t stride,
) noexcept nogil:
    """out[j, i] = X[rows[i], columns[j]]; the last row repeats as padding."""
    cdef Py_ssize_t[PAD] offsets
    cdef Py_ssize_t begin, i, j, band
    cdef const char* column
    # Few columns at a time where they are contiguous, so that they stay in the cache.
    cdef Py_ssize_t width = 4 if llabs(source.row_stride) < llabs(source.column_stride) else 256
    for band from 0 <= band < p by width:
        for begin from 0 <= begin < n by PAD:
            for i in range(PAD):
                offsets[i] = source.row_stride * rows[min(begin + i, n - 1)]
            for j in range(band, min(band + width, p)):
                column = source.data + source.column_stride * columns[j]
                for i in range(PAD):
                    if source.is_single:
                        out[j * stride + begin + i] = (<const float*>(column + offsets[i]))[0]
                    else:
                        out[j * stride + begin + i] = (<const double*>(column + offsets[i]))[0]


cdef void copy_strip(void* context, Py_ssize_t strip) noexcept nogil:
    cdef Copy* job = <Copy*>context
    cdef Py_ssize_t first = job.first + strip * job.width, count = min(job.width, job.stop - first)
    cdef Slab slab = job.slab
    slab.values += first * slab.stride
    gather(job.source, job.fitted, job.n_fitted, job.order + first, count, slab.values, slab.stride)
    gather(
        job.source, job.held, job.n_held, job.order + first, count, slab.values + slab.n_rows,
        slab.stride,
    )
    standardize(slab, count, job.centre + first, job.scale + first)


cdef void standardize(Slab slab, Py_ssize_t count, double* centre, double* scale) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        scale[j] = kernels.standardize(
            slab.values + j * slab.stride, slab.weight, slab.n_rows, slab.n_all_rows, centre + j
        )


cdef int copy_columns(
    object X, object rows, object held_out, const Py_ssize_t* order, Py_ssize_t p, Slab slab,
    double* centre, double* scale, Py_ssize_t n_threads, Watch watch,
) except -1:
    cdef cnp.ndarray matrix = <cnp.ndarray?>X
    cdef Copy job
    job.source.is_single = cnp.PyArray_TYPE(matrix) == cnp.NPY_FLOAT
    if not (job.source.is_single or cnp.PyArray_TYPE(matrix) == cnp.NPY_DOUBLE) or matrix.ndim != 2:
        raise TypeError("The core needs X as a matrix of float32 or float64.")
    job.source.data = <const char*>cnp.PyArray_DATA(matrix)
    job.source.row_stride, job.source.column_stride = matrix.strides[0], matrix.strides[1]
    job.n_fitted, job.n_held = len(rows), len(held_out)
    job.fitted, job.held = indices_of(rows, job.n_fitted), indices_of(held_out, job.n_held)
    job.order, job.slab, job.centre, job.scale, job.stop = order, slab, centre, scale, 0
    n_threads = threads_for(50.0 * p * slab.n_rows, n_threads)
    # A strip stays in the cache until it is standardised, unless rows are too long for that.
    job.width = max(STRIP_SIZE // slab.stride, min(32, p // n_threads + 1))
    with nogil:
        while job.stop < p:
            job.first, job.stop = job.stop, min(job.stop + 4 * n_threads * job.width, p)
            watch.spend(50.0 * slab.stride * (job.stop - job.first))
            run_tasks(copy_strip, &job, (job.stop - job.first - 1) // job.width + 1, n_threads)
    return 0
