"""Slow, obvious versions of the discrete-time fits, on the expanded person-period table."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special, stats
from scipy.interpolate import BSpline

import dsurv

LINKS = ["logit", "cloglog", "probit"]


@dataclass
class Table:
    X: np.ndarray
    row: np.ndarray
    period: np.ndarray  # from 0
    event: np.ndarray
    weight: np.ndarray

    @property
    def n_cells(self):
        return self.weight.sum()

    @property
    def n_periods(self):
        return self.period.max() + 1

    def centred(self):
        return self.X - np.average(self.X, axis=0, weights=self.weight)

    def by_period(self, values):
        return np.bincount(self.period, values, self.n_periods)


def expand(X, y, weight=None):
    entry = y["entry"] if "entry" in y.dtype.names else np.zeros(len(y))
    weight = np.ones(len(y)) if weight is None else np.asarray(weight, dtype=float)
    cells = [
        (i, t)
        for i in np.flatnonzero(weight)
        for t in range(int(entry[i]) + 1, int(y["time"][i]) + 1)
    ]
    row, period = np.array(cells).T
    event = y["event"][row] & (period == y["time"][row])
    return Table(np.asarray(X, dtype=float)[row], row, period - period.min(), event, weight[row])


def loss_and_gradient(link, eta, event):
    """Each cell's negative log-likelihood, and its derivative."""
    eta, sign = np.clip(eta, -700, 700), np.where(event, 1.0, -1.0)
    if link == "logit":
        return np.logaddexp(0, -sign * eta), -sign * special.expit(-sign * eta)
    if link == "probit":
        log_chance = special.log_ndtr(sign * eta)
        return -log_chance, -sign * np.exp(stats.norm.logpdf(eta) - log_chance)
    rate = np.exp(eta)
    hazard = -np.expm1(-rate)
    return np.where(event, -np.log(hazard), rate), np.where(
        event, -np.exp(eta - rate) / hazard, rate
    )


def spline(n_periods, size, degree=3):
    step = (n_periods - 1) / (size - degree)
    knots = step * np.arange(-degree, size + 1)
    return BSpline(knots, np.eye(size), degree)(np.arange(n_periods))


def basis_and_penalty(baseline, n_periods):
    """B, and K such that the penalty is a'Ka."""
    if isinstance(baseline, dsurv.PerPeriod):
        return np.eye(n_periods), baseline.penalty * np.eye(n_periods)
    differences = np.diff(np.eye(baseline.n_basis), baseline.order, axis=0)
    B = spline(n_periods, baseline.n_basis, baseline.degree)
    return B, (baseline.penalty or 0) * differences.T @ differences


def spline_coefficients(B, K, curve):
    """The least penalised coefficients that give this curve."""
    free = np.linalg.svd(B)[2][np.linalg.matrix_rank(B) :].T
    a = np.linalg.lstsq(B, curve, rcond=None)[0]
    return a - free @ np.linalg.lstsq(free.T @ K @ free, free.T @ K @ a, rcond=None)[0]


def orthonormal(table, columns, standardize=True):
    """Z with orthonormal columns over cells, and R with X - mean = Z @ R."""
    X = table.centred()[:, columns]
    if not standardize:
        return X, np.eye(len(columns))
    _, d, vt = np.linalg.svd(
        X * np.sqrt(table.weight / table.n_cells)[:, None], full_matrices=False
    )
    kept = d > 1e-9 * max(d[0], 1e-3)
    return X @ vt[kept].T / d[kept], d[kept, None] * vt[kept]


def group_columns(groups, p):
    labels = np.arange(p) if groups is None else np.asarray(groups)
    return [np.flatnonzero(labels == label) for label in dict.fromkeys(labels.tolist())]


def violations(
    table, path, *, baseline, link="logit", l1_ratio=1.0, groups=None, penalty_factor=None,
    standardize=True,
):  # fmt: skip
    """The worst violation of the optimality conditions at each alpha, as a share of it."""
    p = table.X.shape[1]
    factors = np.ones(p) if penalty_factor is None else np.asarray(penalty_factor)
    blocks = [(j, *orthonormal(table, j, standardize)) for j in group_columns(groups, p)]
    B, K = basis_and_penalty(baseline, table.n_periods)
    means = np.average(table.X, axis=0, weights=table.weight)
    worst = []
    for alpha, coef, gamma in zip(path.alphas, path.coefs, path.baselines, strict=True):
        eta = gamma[table.period] + table.X @ coef
        residual = table.weight * loss_and_gradient(link, eta, table.event)[1] / table.n_cells
        slope = B.T @ table.by_period(residual)
        if K.any():
            slope += 2 * K @ spline_coefficients(B, K, gamma + means @ coef) / table.n_cells
        found = [np.abs(slope).max()]
        for columns, Z, R in blocks:
            b, g, weight = R @ coef[columns], Z.T @ residual, alpha * factors[columns[0]]
            l1 = weight * l1_ratio * np.sqrt(len(b))
            if b.any():
                bend = weight * (1 - l1_ratio) + l1 / np.linalg.norm(b)
                found.append(np.linalg.norm(g + bend * b))
            else:
                found.append(np.linalg.norm(g) - l1)
        worst.append(max(found) / alpha)
    return np.array(worst)


def refit(table, columns, baseline, link="logit", prior_scale=2.5):
    """Newton's method with a normal prior; returns the coefficients, deviance and df."""
    sd = np.sqrt(np.average(table.centred() ** 2, axis=0, weights=table.weight))[columns]
    B, K = basis_and_penalty(baseline, table.n_periods)
    design = np.hstack([B[table.period], table.centred()[:, columns]])
    penalty = np.diag(np.append(np.zeros(len(K)), (sd / prior_scale) ** 2))
    penalty[: len(K), : len(K)] = 2 * K

    def objective(theta):
        loss, slope = loss_and_gradient(link, design @ theta, table.event)
        gradient = design.T @ (table.weight * slope) + penalty @ theta
        return table.weight @ loss + theta @ penalty @ theta / 2, gradient

    theta = optimize.minimize(
        objective,
        np.zeros(len(penalty)),
        jac=True,
        hess=lambda theta: information(table, design, design @ theta, link) + penalty,
        method="trust-exact",
        options={"gtol": 1e-7},
    ).x
    H = information(table, design, design @ theta, link)
    deviance = 2 * table.weight @ loss_and_gradient(link, design @ theta, table.event)[0]
    return theta[len(K) :], deviance, np.trace(np.linalg.solve(H + penalty, H))


def information(table, design, eta, link):
    up, down = (loss_and_gradient(link, eta + step, table.event)[1] for step in (1e-5, -1e-5))
    return design.T @ (design * (table.weight * (up - down) / 2e-5)[:, None])


def boost(table, count, rate, B, K, link="logit", groups=None):
    """The paper's steps 1 to 8. Yields (learner, coef, baseline) from iteration 0 on."""
    p, w = table.X.shape[1], table.weight
    means, hazard = np.average(table.X, axis=0, weights=w), np.average(table.event, weights=w)
    start = {
        "logit": special.logit(hazard),
        "cloglog": np.log(-np.log1p(-hazard)),
        "probit": special.ndtri(hazard),
    }[link]
    learners = [(None, B[table.period], K)]
    for columns in group_columns(groups, p):
        X = table.centred()[:, columns]
        gram, k = X.T @ (X * w[:, None]), np.linalg.matrix_rank(X, tol=1e-9)
        shrink = 1 - np.sqrt(1 - 1 / max(k, 1))  # solves k (2 f - f^2) = 1
        learners.append((columns, X, gram * (1 / shrink - 1)))
    solvers = [np.linalg.pinv(X.T @ (X * w[:, None]) + P) @ X.T * w for _, X, P in learners]
    coef, baseline = np.zeros(p), np.full(len(B), start)
    yield None, coef.copy(), baseline.copy()
    for _ in range(count):
        u = -loss_and_gradient(link, baseline[table.period] + table.X @ coef, table.event)[1]
        fits = [solver @ u for solver in solvers]
        best = np.argmin(
            [w @ (u - X @ fit) ** 2 for (_, X, _), fit in zip(learners, fits, strict=True)]
        )
        columns, step = learners[best][0], rate * fits[best]
        if columns is None:
            baseline += B @ step
        else:
            coef[columns] += step
            baseline -= means[columns] @ step
        yield best - 1, coef.copy(), baseline.copy()


def mean_loss(table, coef, baseline, link="logit"):
    loss = loss_and_gradient(link, baseline[table.period] + table.X @ coef, table.event)[0]
    return np.average(loss, weights=table.weight)
