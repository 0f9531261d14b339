from dsurv._core.common.runtime cimport Arena, Watch
from dsurv._core.kernels.table cimport Series, Sweep, Tiles
from dsurv._core.likelihood.basis cimport Basis
from dsurv._core.common.tasks cimport Task


cdef class Cells:
    cdef Arena arena
    cdef Tiles tiles
    cdef Sweep plain  # the spells' own weights, the baseline, and where sums go by default
    cdef Py_ssize_t n_rows  # padded
    cdef Py_ssize_t n_periods
    cdef Py_ssize_t n_slots  # of the baseline: a cause's periods, then the next one's
    cdef Py_ssize_t depth  # a cause's layers: one, and one for each profile
    cdef Py_ssize_t n_layers  # of eta and of `by_row`
    cdef object profiles, pieces, terms
    cdef Series* series  # NULL where it would not pay
    cdef double mean_length  # of the tiles
    cdef double work  # the cost of a sweep, in multiply-adds
    cdef double* events  # weighted, by slot
    cdef double* by_row
    cdef double* by_period  # a gradient by slot, or a curvature by pair of causes and period
    # Large sweeps are summed in shards of rows, the same for any number of threads.
    cdef Py_ssize_t n_threads, n_shards, shard_rows, shard_stride
    # A long one takes a part of each shard in a round, and looks for Ctrl-C in between.
    cdef Watch watch
    cdef Py_ssize_t round_rows, round_start
    cdef double* shard_sums
    cdef double* shard_losses
    cdef int plan_series(self, str link, weight, double cell_work) except -1
    cdef object expand_layers(self, str link)
    cdef void set_baseline(self, const double* baseline) noexcept nogil
    cdef int prepare_projection(self, int want, Basis basis) except -1 nogil
    cdef Sweep request(self, const double* eta, Py_ssize_t stride) noexcept nogil
    cdef (Py_ssize_t, Py_ssize_t) rows_of(self, Py_ssize_t shard) noexcept nogil
    cdef Sweep for_shard(self, Sweep request, Py_ssize_t shard) noexcept nogil
    cdef double run(
        self, Task task, void* context, int want, Py_ssize_t n_threads
    ) except? -1.0 nogil
    cdef double sweep(self, const Sweep* request, int want) except? -1.0 nogil
    cdef double finish(self, int want) noexcept nogil
