cdef extern from "cpu.h":
    """
    GUARD_IMPORT(avx2)
    #define PyInit_avx2 init_unguarded
    """

include "build.pxi"
