from dsurv._core.kernels.table cimport Kernels

cdef const Kernels* kernels
