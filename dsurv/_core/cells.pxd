from dsurv._core.kernels.table cimport Sweep, Tiles
from dsurv._core.runtime cimport Arena


cdef class Cells:
    cdef Arena arena
    cdef Tiles tiles
    cdef Sweep state
    cdef Py_ssize_t n_rows  # padded
    cdef Py_ssize_t n_periods
    cdef Py_ssize_t n_slots  # of the baseline: a cause's periods, then the next one's
    cdef Py_ssize_t depth  # a cause's layers: one, and one for each profile
    cdef Py_ssize_t n_layers  # of offsets and of slopes by row
    cdef object profiles
    cdef double work  # the cost of a sweep, in multiply-adds
    cdef double* events  # weighted, by slot
    cdef double* by_period  # a slope by slot, or a curvature by pair of causes and period
    # Large sweeps are summed in shards of rows, the same for any number of threads.
    cdef Py_ssize_t n_threads, n_shards, shard_rows, shard_stride
    cdef double* shard_sums
    cdef double* shard_losses
    cdef int wanted
    cdef Sweep shard_state(self, Py_ssize_t shard) noexcept nogil
    cdef double merge_shards(self, int want) noexcept nogil
    cdef void set_baseline(self, const double* baseline) noexcept nogil
    cdef double sweep(self, int want, Py_ssize_t begin, Py_ssize_t end) noexcept nogil
    cdef double sweep_shards(self, int want) noexcept nogil
    cdef double finish(self, int want) noexcept nogil
    cdef double sweep_all(self, int want, const double* offset) noexcept nogil
