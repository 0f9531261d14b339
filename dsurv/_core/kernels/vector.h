/* A vector of doubles as wide as the build allows, which Cython cannot declare.
   Compilers without GNU vector types get a vector of one. */
#include <math.h>
#include <string.h>

#if defined(__GNUC__)
#if defined(__AVX512F__)
#define LANES 8
#elif defined(__AVX2__)
#define LANES 4
#else
#define LANES 2
#endif
typedef double vec __attribute__((vector_size(8 * LANES)));
typedef unsigned long long vec_bits __attribute__((vector_size(8 * LANES)));
typedef double unaligned_vec __attribute__((vector_size(8 * LANES), aligned(8)));
#define IS_LESS(a, b) ((vec_bits)((a) < (b)))
#else
#define LANES 1
typedef double vec;
typedef double unaligned_vec;
typedef unsigned long long vec_bits;
#define IS_LESS(a, b) (0ULL - ((a) < (b)))
#endif

static CYTHON_INLINE vec load(const double *p) { vec v; memcpy(&v, p, sizeof v); return v; }
/* Not memcpy, after which the compiler would read every pointer and size again. */
static CYTHON_INLINE void store(double *p, vec v) { *(unaligned_vec *)p = v; }
static CYTHON_INLINE vec splat(double x) { const vec zero = {0}; return x - zero; }
static CYTHON_INLINE vec_bits to_bits(vec v) { vec_bits b; memcpy(&b, &v, sizeof b); return b; }
static CYTHON_INLINE vec from_bits(vec_bits b) { vec v; memcpy(&v, &b, sizeof v); return v; }

#if LANES == 8
#include <immintrin.h>
static CYTHON_INLINE vec if_less(vec a, vec b, vec yes, vec no) {
    return _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, _CMP_LT_OQ), no, yes);
}
#define larger _mm512_max_pd
#define smaller _mm512_min_pd
#define root _mm512_sqrt_pd
#define sum_lanes _mm512_reduce_add_pd
#define max_lanes _mm512_reduce_max_pd
/* Each lane plus all those before it. */
static CYTHON_INLINE vec running_lanes(vec v) {
    const __m512i zero = _mm512_setzero_si512();
    v += (vec)_mm512_alignr_epi64((__m512i)v, zero, 7);
    v += (vec)_mm512_alignr_epi64((__m512i)v, zero, 6);
    return v + (vec)_mm512_alignr_epi64((__m512i)v, zero, 4);
}
#else
static CYTHON_INLINE vec if_less(vec a, vec b, vec yes, vec no) {
    const vec_bits less = IS_LESS(a, b);
    return from_bits((less & to_bits(yes)) | (~less & to_bits(no)));
}
#if LANES == 4
#include <immintrin.h>
#define larger _mm256_max_pd
#define smaller _mm256_min_pd
#define root _mm256_sqrt_pd
static CYTHON_INLINE vec running_lanes(vec v) {
    v += _mm256_unpacklo_pd(_mm256_setzero_pd(), v);
    return v + _mm256_permute_pd(_mm256_permute2f128_pd(v, v, 0x08), 0xF);
}
#else
static CYTHON_INLINE vec running_lanes(vec v) {
#if LANES == 2
    v += (vec){0.0, v[0]};
#endif
    return v;
}
static CYTHON_INLINE vec larger(vec a, vec b) { return if_less(b, a, a, b); }
static CYTHON_INLINE vec smaller(vec a, vec b) { return if_less(a, b, a, b); }
static CYTHON_INLINE vec root(vec v) {
    double x[LANES];
    store(x, v);
    for (int i = 0; i < LANES; i++) x[i] = sqrt(x[i]);
    return load(x);
}
#endif
static CYTHON_INLINE double sum_lanes(vec v) {
    double x[LANES];
    store(x, v);
    for (int half = LANES / 2; half; half /= 2)
        for (int i = 0; i < half; i++) x[i] += x[i + half];
    return x[0];
}
static CYTHON_INLINE double max_lanes(vec v) {
    double x[LANES];
    store(x, v);
    for (int i = 1; i < LANES; i++) x[0] = x[i] > x[0] ? x[i] : x[0];
    return x[0];
}
#endif
