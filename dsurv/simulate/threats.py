"""Designs that mislead a careless method: confounding, informative censoring and surveys."""

from dataclasses import dataclass, field, replace
from math import ceil, sqrt
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit, logit, ndtr

from dsurv._core.common.arrays import Floats
from dsurv.data.checks import Seed, as_finite, check_count, check_number, make_generator
from dsurv.data.outcome import make_target
from dsurv.simulate.designs import design
from dsurv.simulate.discrete import Draw, discrete_hazard
from dsurv.spec.links import get_link

_N_NODES = 100  # of the quadrature over the covariates


@dataclass(frozen=True)
class TreatmentDraw(Draw):
    """The first column of X is the treatment.

    Attributes
    ----------
    risks : (2, periods), the population's by the end of each, if nobody or everybody were treated
        from the start
    """

    risks: Floats = field(kw_only=True)

    @property
    def risk_difference(self) -> Floats:
        return np.asarray(self.risks[1] - self.risks[0])


@dataclass(frozen=True)
class SurveyDraw(Draw):
    """`weight` is one over each row's chance of being sampled, scaled to a mean of one."""

    weight: Floats = field(kw_only=True)


def confounded(
    n: int,
    effect: float,
    coef: Any = (0.5, 0.5),
    *,
    propensity: Any = (0.7, 0.7),
    treated: float = 0.5,
    starts: float = 0.0,
    p: int | None = None,
    baseline: Any = -2.5,
    n_periods: int | None = None,
    link: str = "logit",
    censoring: Any = 0.0,
    random_state: Seed = None,
) -> TreatmentDraw:
    """Draw a treatment that depends on `p` independent normal covariates, and an outcome.

    Parameters
    ----------
    effect, coef : float, list
        On the hazard: the treatment's, and the first covariates'.
    propensity : list
        The first covariates' effects on the log-odds of being treated.
    treated, starts : float
        For a subject whose covariates are zero: the chance of being treated from the start, and of
        starting before each later period. With `starts`, a subject has a row for each state.
    baseline, n_periods, link, censoring
        As in `design`.
    """
    generator, lean = make_generator(random_state), _vector("propensity", propensity)
    p = max(len(_vector("coef", coef)), len(lean)) if p is None else p
    base = _population(n, coef, p, baseline, n_periods, link, generator)
    q, effects = len(base.baseline), np.append(check_number("effect", effect, -1e3, 1e3), base.coef)
    chances = [check_number("treated", treated, 0, 1), check_number("starts", starts, 0, 1)]
    odds = logit(np.repeat(chances, [1, (q - 1) * (starts > 0)]))
    begins = generator.random((n, len(odds))) < expit(odds + _along("propensity", base.X, lean))
    covariates = np.broadcast_to(base.X[:, None], (n, len(odds), p))
    X = np.concatenate([np.logical_or.accumulate(begins, axis=1)[..., None], covariates], axis=2)
    draw = discrete_hazard(
        X if len(odds) > 1 else X[:, 0],
        effects,
        base.baseline,
        link=link,
        censoring=censoring,
        random_state=generator,
    )
    nodes, weights = hermegauss(_N_NODES)
    eta = np.linalg.norm(base.coef) * nodes + np.array([[0], [effect]])
    risks = 1 - weights / weights.sum() @ _survival(base, eta[..., None])
    return TreatmentDraw(**vars(draw), risks=risks)


def informative_censoring(
    n: int,
    coef: Any,
    *,
    censoring: float = 0.1,
    censoring_coef: Any = (),
    dependence: float = 0.0,
    p: int | None = None,
    baseline: Any = -2.0,
    n_periods: int | None = None,
    link: str = "logit",
    random_state: Seed = None,
) -> Draw:
    """Draw `p` independent normal covariates, and an outcome whose censoring tells of its time.

    The truth is that of the times before they were censored.

    Parameters
    ----------
    censoring : float
        The chance after each period, for a subject whose covariates are zero.
    censoring_coef : list
        The first covariates' effects on its log-odds. They mislead the life table, but not a model
        that has those covariates.
    dependence : float
        The correlation of a normal copula between the two times, given the covariates. Unless it
        is zero, no method that takes censoring as independent is right.
    coef, baseline, n_periods, link
        As in `design`.
    """
    generator, lean = make_generator(random_state), _vector("censoring_coef", censoring_coef)
    p = max(len(_vector("coef", coef)), len(lean)) if p is None else p
    base = _population(n, coef, p, baseline, n_periods, link, generator)
    q, correlation = len(base.baseline), check_number("dependence", dependence, -1, 1)
    of_event, own = generator.standard_normal((2, n, 1))
    of_censoring = correlation * of_event + sqrt(1 - correlation**2) * own
    odds = logit(check_number("censoring", censoring, 0, 1)) + _along(
        "censoring_coef", base.X, lean
    )
    time = 1 + np.sum(_survival(base, base.X @ base.coef[:, None]) > ndtr(of_event), axis=1)
    last = 1 + np.sum(expit(-odds) ** np.arange(1, q) > ndtr(of_censoring), axis=1)
    y = make_target(np.minimum(time, last), time <= last)
    return replace(base, y=y, censoring=np.full(q, float(censoring)))


def survey(
    n: int,
    coef: Any,
    *,
    cases: float = 2.0,
    tilt: float = 0.5,
    share: float = 0.2,
    p: int | None = None,
    baseline: Any = -3.0,
    n_periods: int | None = None,
    link: str = "logit",
    censoring: Any = 0.0,
    random_state: Seed = None,
) -> SurveyDraw:
    """Sample about `n` subjects, as a `share` of a population from `design`, with unequal chances.

    Parameters
    ----------
    cases : float
        Those with an event are this many times as likely to be sampled.
    tilt : float
        Among them, the log of that factor also gains this times the tanh of the first covariate.
        So a fit without the weights has a wrong coefficient, as well as a wrong baseline.
    """
    generator, share = make_generator(random_state), check_number("share", share, 1e-4, 1)
    size = ceil(check_count("n", n, 1, 10**8) / share)
    whole = _population(size, coef, p, baseline, n_periods, link, generator, censoring)
    factor = check_number("cases", cases, 1e-3, 1e3)
    factors = factor * np.exp(check_number("tilt", tilt, -5, 5) * np.tanh(whole.X[:, 0]))
    relative = np.where(whole.y["event"], factors, 1.0)
    chance = np.minimum(share * relative / relative.mean(), 1.0)
    is_sampled = generator.random(size) < chance
    is_sampled[0] |= not is_sampled.any()
    sample, weight = {"X": whole.X[is_sampled], "y": whole.y[is_sampled]}, 1 / chance[is_sampled]
    return SurveyDraw(**vars(whole) | sample, weight=weight / weight.mean())


def _vector(name: str, given: Any) -> Floats:
    return as_finite(name, np.atleast_1d(given))


def _population(
    n: int,
    coef: Any,
    p: int | None,
    baseline: Any,
    n_periods: int | None,
    link: str,
    generator: np.random.Generator,
    censoring: Any = 0.0,
) -> Draw:
    settings = {"baseline": baseline, "n_periods": n_periods, "link": link, "censoring": censoring}
    return design(n, _vector("coef", coef), p=p, random_state=generator, **settings)


def _along(name: str, X: Floats, effects: Floats) -> Floats:
    """(n, 1): the predictor of these effects of the first columns."""
    if len(effects) > X.shape[1]:
        raise ValueError(f"{name} has {len(effects)} effects, but p is {X.shape[1]}.")
    return X[:, : len(effects)] @ effects[:, None]


def _survival(draw: Draw, eta: Floats) -> Floats:
    return np.cumprod(get_link(draw.link).escape(eta + draw.baseline), axis=-1)
