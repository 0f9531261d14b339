cdef extern from "cpu.h":
    """
    GUARD_IMPORT(avx512)
    #define PyInit_avx512 init_unguarded
    """

include "build.pxi"
