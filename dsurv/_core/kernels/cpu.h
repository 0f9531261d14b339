/* Whether the CPU and the operating system can run each build of the kernels. */
#if defined(__GNUC__) && defined(__x86_64__)
#define cpu_has_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#define cpu_has_avx512() (cpu_has_avx2() && __builtin_cpu_supports("avx512f") \
    && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
#else
#define cpu_has_avx2() 0
#define cpu_has_avx512() 0
#endif
