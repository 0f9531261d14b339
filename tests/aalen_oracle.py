"""A slow, obvious Aalen fit: an SVD of the whole risk set at every event time."""

import numpy as np

import dsurv


def random_problem(seed, n=60, p=3, ties=False, entry=True):
    """X on mixed scales, y with delayed entry, and weights."""
    rng = np.random.default_rng(seed)
    Z = 0.7 * rng.random((n, p)) + 0.3 * rng.random((n, 1))
    y = dsurv.simulate.additive_hazard(Z, rng.random(p), 0.3, censoring=0.3, random_state=rng).y
    time = np.ceil(8 * y["time"]) if ties else y["time"]
    late = time * rng.random(n) * (rng.random(n) < 0.4 * entry)
    y = dsurv.make_target(time, y["event"], entry=np.floor(late) if ties else late)
    return Z * rng.uniform(0.2, 5, p) + rng.normal(size=p), y, rng.uniform(0.5, 3, n)


def split_spells(X, y, seed):
    """Each subject cut in two at a random time; also each new row's old one."""
    n = len(y)
    cut = y["entry"] + (y["time"] - y["entry"]) * np.random.default_rng(seed).uniform(0.1, 0.9, n)
    row = np.tile(np.arange(n), 2)
    time, event = np.append(y["time"], cut), np.append(y["event"], np.zeros(n))
    return (
        X[row],
        dsurv.make_target(time, event, entry=np.append(cut, y["entry"]), subject=row),
        row,
    )


def risk_sets(y):
    """Yield who is at risk and who has the event, at each event time."""
    entry = y["entry"] if "entry" in y.dtype.names else 0
    for time in np.unique(y["time"][y["event"]]):
        yield (entry < time) & (time <= y["time"]), y["event"] & (y["time"] == time)


class Step:
    """The weighted regression of dN on the risk set."""

    def __init__(self, X, at_risk, fails, weight, scale):
        X, self.w, self.dN = X[at_risk], weight[at_risk], 1.0 * fails[at_risk]
        self.scale, root = scale, np.sqrt(self.w)
        if scale is None:
            design, self.response = np.column_stack([np.ones(len(X)), X]), root * self.dN
        else:
            self.mean = np.average(X, axis=0, weights=self.w)
            design = (X - self.mean) / scale
            self.response = root * (self.dN - np.average(self.dN, weights=self.w))
        u, d, vt = np.linalg.svd(design * root[:, None], full_matrices=False)
        kept = d > (1e-13 * d[0] if scale is None else 1e-9)
        self.u, self.d, self.v = u[:, kept], d[kept], vt[kept].T

    def solutions(self, ridge):
        """A column per row at risk: what its event would add, at weight one."""
        slopes = (self.v * (self.d / (self.d**2 + ridge))) @ self.u.T / np.sqrt(self.w)
        if self.scale is None:
            return slopes
        slopes = slopes / self.scale[:, None]
        return np.vstack([1 / self.w.sum() - self.mean @ slopes, slopes])

    def search_range(self):
        return 1e-6 * self.d.min() ** 2, 100 * self.d.max() ** 2

    def norms(self, ridges):
        """Squared norms of the solution and the residual, and the hat matrix's trace."""
        f, b = self.d**2 / (self.d**2 + ridges[:, None]), self.u.T @ self.response
        residual = self.response - (f * b) @ self.u.T
        trace = f.sum(axis=1) + (self.scale is not None)
        return ((f * b / self.d) ** 2).sum(axis=1), (residual**2).sum(axis=1), trace

    def gcv(self, ridges):
        _, residual, trace = self.norms(ridges)
        return residual / (self.w.sum() - trace) ** 2

    def curvature(self, ridges):
        s, r, _ = self.norms(ridges)
        db = self.d * (self.u.T @ self.response)
        slope = -2 * (db**2 / (self.d**2 + ridges[:, None]) ** 3).sum(axis=1)
        top = r * s * (ridges * r + ridges**2 * s) + (r * s) ** 2 / slope
        return -top / (r**2 + ridges**2 * s**2) ** 1.5

    def curvature_by_differences(self, ridges):
        """Of (log residual, log solution), by differences in log(ridge)."""
        low, mid, high = (np.log(self.norms(ridges * np.exp(h))[:2]) for h in (-0.02, 0, 0.02))
        (dy, dx), (ddy, ddx) = (high - low) / 2, high - 2 * mid + low
        return (dx * ddy - dy * ddx) / (dx**2 + dy**2) ** 1.5


def steps(X, y, weight, standardize):
    scale = None
    if standardize:
        seen = weight * sum(at_risk * weight[fails].sum() for at_risk, fails in risk_sets(y))
        scale = np.sqrt(np.diag(np.atleast_2d(np.cov(X.T, aweights=seen, ddof=0))))
    return [Step(X, at_risk, fails, weight, scale) for at_risk, fails in risk_sets(y)]


def fit(X, y, weight, ridges, standardize):
    """Increments and their variances."""
    every = steps(X, y, weight, standardize)
    pairs = [(step.solutions(r), step.w * step.dN) for step, r in zip(every, ridges, strict=True)]
    return np.array([v @ dN for v, dN in pairs]), np.array([v**2 @ dN for v, dN in pairs])


def influences(X, y, weight):
    """(times, rows, size): each row's share of the least-squares error, with 3p at risk."""
    Y, shares = np.column_stack([np.ones(len(X)), X]), []
    for at_risk, fails in risk_sets(y):
        w = weight * at_risk
        inverse = np.linalg.pinv(Y.T @ (Y * w[:, None])) * (w.sum() >= 3 * X.shape[1])
        residual = w * (fails - Y @ inverse @ Y.T @ (w * fails))
        shares.append(Y @ inverse * residual[:, None])
    return np.cumsum(shares, axis=0)
