# Elementary functions on vectors: libm's stay scalar.

cdef extern from "vector.h" nogil:
    enum:
        LANES
    # Cython sees scalars; the C compiler applies each operator to every lane.
    ctypedef double vec
    ctypedef unsigned long long vec_bits
    vec load(const double*)
    void store(double*, vec)
    vec splat(double)
    vec_bits to_bits(vec)
    vec from_bits(vec_bits)
    vec if_less(vec, vec, vec, vec)
    vec larger(vec, vec)
    vec smaller(vec, vec)
    vec root(vec)
    vec running_lanes(vec)
    double sum_lanes(vec)
    double max_lanes(vec)


cdef inline void add_to(double* target, vec value) noexcept nogil:
    store(target, load(target) + value)


cdef inline vec magnitude(vec x) noexcept nogil:
    return larger(x, -x)


cdef inline vec expm1_ratio(vec r) noexcept nogil:
    """(exp(r) - 1) / r for |r| < 0.35: Taylor's series, paired to shorten the chain."""
    cdef vec r2 = r * r
    cdef vec r4 = r2 * r2
    cdef vec low = (1.0 + r * 0.5) + r2 * (1.0 / 6.0 + r * (1.0 / 24.0))
    cdef vec middle = (1.0 / 120.0 + r * (1.0 / 720.0)) + r2 * (1.0 / 5040.0 + r * (1.0 / 40320.0))
    cdef vec high = (1.0 / 362880.0 + r * (1.0 / 3628800.0)) + r2 * (
        1.0 / 39916800.0 + r * (1.0 / 479001600.0) + r2 * (1.0 / 6227020800.0)
    )
    return low + r4 * (middle + r4 * high)


cdef inline vec exp_in_range(vec x) noexcept nogil:
    """exp(x) for |x| <= 700, as 2^k exp(r)."""
    # Adding 1.5 * 2^52 rounds to a whole number and leaves it in the low bits.
    cdef vec shifted = x * 1.4426950408889634 + 6755399441055744.0
    cdef vec k = shifted - 6755399441055744.0
    cdef vec r = (x - k * 0.693145751953125) - k * 1.4286068203094173e-06  # ln 2, in two parts
    return from_bits(to_bits(1.0 + r * expm1_ratio(r)) + (to_bits(shifted) << 52))


cdef inline vec exp_clamped(vec x) noexcept nogil:
    """exp(x), held within exp(+-600) so that sums of it stay finite and normal."""
    return exp_in_range(smaller(larger(x, splat(-600.0)), splat(600.0)))


cdef inline vec log_positive(vec x) noexcept nogil:
    """log(x) for normal x > 0, as k ln 2 + 2 atanh(s)."""
    cdef vec_bits root_half = to_bits(splat(0.7071067811865476))
    cdef vec_bits exponent = (to_bits(x) + (to_bits(splat(1.0)) - root_half)) >> 52
    cdef vec m = from_bits(to_bits(x) + to_bits(splat(1.0)) - (exponent << 52))
    cdef vec two_52 = splat(4503599627370496.0)
    cdef vec k = from_bits(exponent | to_bits(two_52)) - (two_52 + 1023.0)
    cdef vec s = (m - 1.0) / (m + 1.0)
    cdef vec s2 = s * s
    cdef vec s4 = s2 * s2
    cdef vec s8 = s4 * s4
    cdef vec low = (2.0 + s2 * (2.0 / 3.0)) + s4 * (2.0 / 5.0 + s2 * (2.0 / 7.0))
    cdef vec middle = (2.0 / 9.0 + s2 * (2.0 / 11.0)) + s4 * (2.0 / 13.0 + s2 * (2.0 / 15.0))
    cdef vec high = 2.0 / 17.0 + s2 * (2.0 / 19.0)
    return k * 0.6931471805599453 + s * (low + s8 * (middle + s8 * high))


cdef inline vec scaled_normal_tail(vec x) noexcept nogil:
    """exp(x^2 / 2) P(Z > x) for x >= 0.

    Times x + 5 it is smooth in t = (x - 5) / (x + 5). These are the even and odd terms of
    that function's Chebyshev interpolant of degree 21, which errs by 4e-16.
    """
    cdef vec inverse = splat(1.0) / (x + 5.0)
    cdef vec t = (x - 5.0) * inverse
    cdef vec u = t * t
    cdef vec even = -5.711796434987178e-08 + u * 4.947336669726478e-09
    cdef vec odd = -5.202503225073669e-09 + u * 5.392100173813092e-10
    even = -2.757305876450297e-06 + u * (4.1962366223156837e-07 + u * even)
    odd = -3.3160315902959126e-07 + u * (3.6240290289274555e-08 + u * odd)
    even = -5.937344603000179e-05 + u * (1.6674640405053982e-05 + u * even)
    odd = -4.976197383820408e-05 + u * (3.978326243548298e-06 + u * odd)
    even = 0.02079506686107183 + u * (-0.0007978698884942293 + u * even)
    odd = -0.0029933767497392827 + u * (0.0005448988931801902 + u * odd)
    even = 0.4953056159700742 + u * (0.16502036616646917 + u * even)
    odd = -0.3135331566712685 + u * (-0.06911863870764244 + u * odd)
    return inverse * ((0.7691930497500625 + u * even) + t * (-0.665382502890057 + u * odd))
