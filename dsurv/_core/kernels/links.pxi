# One cell's negative log-likelihood and its derivatives in the linear predictor. A link needs
# a case in `survived` and in `failed`, with -log(chance) < 1 + max(eta, 0) in the first.

cdef struct Cell:
    # The loss is `loss - log(chance)`, so that a spell needs one log, of a running product.
    vec loss
    vec chance
    vec gradient
    vec curvature


cdef inline Cell logit_survived_odds(vec odds) noexcept nogil:
    cdef Cell cell
    cell.loss = splat(0.0)
    cell.chance = splat(1.0) / (1.0 + odds)
    cell.gradient = odds * cell.chance
    cell.curvature = cell.gradient * cell.chance
    return cell


cdef inline Cell logit_survived(vec eta) noexcept nogil:
    cdef Cell cell = logit_survived_odds(exp_clamped(-magnitude(eta)))
    cell.loss = larger(eta, splat(0.0))
    cell.gradient = if_less(eta, splat(0.0), cell.gradient, cell.chance)
    return cell


cdef inline Cell cloglog_survived_rate(vec rate) noexcept nogil:
    cdef Cell cell
    cell.loss = rate
    cell.chance = splat(1.0)
    cell.gradient = rate
    cell.curvature = rate
    return cell


cdef inline Cell cloglog_failed(vec eta) noexcept nogil:
    cdef Cell cell
    cdef vec rate = exp_clamped(smaller(eta, splat(6.0)))  # the hazard is 1 from there on
    cdef vec survival = exp_in_range(-rate)
    cdef vec small = splat(0.34)  # below it, 1 - survival would lose digits
    cdef vec hazard_per_rate = if_less(
        rate, small, expm1_ratio(-smaller(rate, small)), (1.0 - survival) / rate
    )
    cdef vec score = survival / hazard_per_rate
    cell.loss = -smaller(eta, splat(6.0))
    cell.chance = hazard_per_rate
    cell.gradient = -score
    cell.curvature = larger(score * (rate + score - 1.0), splat(0.0))
    return cell


cdef inline Cell probit_survived(vec eta) noexcept nogil:
    cdef Cell cell
    cdef vec zero = splat(0.0)
    cdef vec half_square = 0.5 * eta * eta
    cdef vec bell = exp_clamped(-half_square)
    cdef vec tail = scaled_normal_tail(magnitude(eta))
    cell.loss = if_less(eta, zero, zero, half_square)
    cell.chance = if_less(eta, zero, 1.0 - bell * tail, tail)
    cell.gradient = if_less(eta, zero, bell, splat(1.0)) * 0.3989422804014327 / cell.chance
    cell.curvature = smaller(larger(cell.gradient * (cell.gradient - eta), zero), splat(1.0))
    return cell


cdef inline Cell survived(int link, vec eta) noexcept nogil:
    if link == LOGIT:
        return logit_survived(eta)
    if link == CLOGLOG:
        return cloglog_survived_rate(exp_clamped(eta))
    if link == PROBIT:
        return probit_survived(eta)
    return Cell(splat(NAN), splat(NAN), splat(NAN), splat(NAN))  # a kernel cannot raise


cdef inline Cell failed(int link, vec eta) noexcept nogil:
    if link == CLOGLOG:
        return cloglog_failed(eta)
    cdef Cell cell = survived(link if link == LOGIT or link == PROBIT else -1, -eta)  # by symmetry
    cell.gradient = -cell.gradient
    return cell


cdef inline Cell survived_inside(int link, bint is_expected, vec eta, vec inside) noexcept nogil:
    """In the lanes where `inside` is 1, and nothing where it is 0."""
    cdef Cell cell = survived(link, eta)
    if is_expected:
        cell.curvature = -cell.gradient * failed(link, eta).gradient
        # Past its clamp the cloglog's score is no longer small beside its rate.
        cell.curvature = if_less(eta, splat(6.0), cell.curvature, splat(0.0))
    cell.loss = cell.loss * inside
    cell.chance = if_less(splat(0.0), inside, cell.chance, splat(1.0))
    cell.gradient = cell.gradient * inside
    cell.curvature = cell.curvature * inside
    return cell


cdef inline vec exp_or_zero(vec x) noexcept nogil:
    return if_less(x, splat(-600.0), splat(0.0), exp_clamped(x))


cdef void chances(
    int link, bint fails, const double* eta, double* out, Py_ssize_t length
) noexcept nogil:
    """Of failing in a cell or of surviving it, over a padded length; eta may be infinite."""
    cdef Py_ssize_t i
    cdef vec x
    cdef Cell cell
    for i from 0 <= i < length by LANES:
        x = smaller(larger(load(eta + i), splat(-1000.0)), splat(1000.0))
        if link == LOGIT:
            x = -x if fails else x
            x = if_less(x, splat(600.0), logit_survived_odds(exp_clamped(x)).chance, splat(0.0))
        else:
            cell = failed(link, x) if fails else survived(link, x)
            x = smaller(cell.chance * exp_or_zero(-cell.loss), splat(1.0))
        store(out + i, x)
