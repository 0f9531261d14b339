/* Whether the CPU and the operating system can run each build of the kernels. */
#if defined(__GNUC__) && defined(__x86_64__)
#define cpu_has_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#define cpu_has_avx512() (cpu_has_avx2() && __builtin_cpu_supports("avx512f") \
    && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
#else
#define cpu_has_avx2() 0
#define cpu_has_avx512() 0
#endif

/* Tools that import every module must get an error, not an illegal instruction. */
#define GUARD_IMPORT(build) \
    PyMODINIT_FUNC init_unguarded(void); \
    PyMODINIT_FUNC PyInit_##build(void) { \
        if (cpu_has_##build()) return init_unguarded(); \
        PyErr_SetString(PyExc_ImportError, "This CPU cannot run dsurv's " #build " build."); \
        return NULL; \
    }
