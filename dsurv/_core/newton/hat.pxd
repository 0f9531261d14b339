from dsurv._core.newton.solver cimport Newton


cdef double hat_trace(Newton solver) except? -1.0 nogil
