# One cell's negative log-likelihood and its derivatives in the linear predictor.

cdef struct Cell:
    # The loss is `loss - log(chance)`, so that a spell needs one log, of a running product.
    vec loss
    vec chance
    vec slope
    vec curvature


cdef inline Cell logit_survived_odds(vec odds) noexcept nogil:
    cdef Cell cell
    cell.loss = splat(0.0)
    cell.chance = splat(1.0) / (1.0 + odds)
    cell.slope = odds * cell.chance
    cell.curvature = cell.slope * cell.chance
    return cell


cdef inline Cell logit_survived(vec eta) noexcept nogil:
    cdef Cell cell = logit_survived_odds(exp_clamped(-magnitude(eta)))
    cell.loss = larger(eta, splat(0.0))
    cell.slope = if_less(eta, splat(0.0), cell.slope, cell.chance)
    return cell


cdef inline Cell cloglog_survived_rate(vec rate) noexcept nogil:
    cdef Cell cell
    cell.loss = rate
    cell.chance = splat(1.0)
    cell.slope = rate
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
    cell.slope = -score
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
    cell.slope = if_less(eta, zero, bell, splat(1.0)) * 0.3989422804014327 / cell.chance
    cell.curvature = smaller(larger(cell.slope * (cell.slope - eta), zero), splat(1.0))
    return cell


cdef inline Cell failed(int link, vec eta) noexcept nogil:
    if link == CLOGLOG:
        return cloglog_failed(eta)
    cdef Cell cell = logit_survived(-eta) if link == LOGIT else probit_survived(-eta)
    cell.slope = -cell.slope
    return cell


cdef inline vec exp_or_zero(vec x) noexcept nogil:
    return if_less(x, splat(-600.0), splat(0.0), exp_clamped(x))


cdef void escape(int link, const double* eta, double* out, Py_ssize_t length) noexcept nogil:
    """The chance of surviving a cell, over a padded length; eta may be infinite."""
    cdef Py_ssize_t i
    cdef vec x
    cdef Cell cell
    for i from 0 <= i < length by LANES:
        x = smaller(larger(load(eta + i), splat(-1000.0)), splat(1000.0))
        if link == LOGIT:
            x = if_less(x, splat(600.0), logit_survived_odds(exp_clamped(x)).chance, splat(0.0))
        else:
            cell = probit_survived(x) if link == PROBIT else cloglog_survived_rate(exp_clamped(x))
            x = cell.chance * exp_or_zero(-cell.loss)
        store(out + i, x)
