"""Seeded random problems."""

import numpy as np

import dsurv


def random_problem(seed, n=80, p=6, n_periods=8, link="logit", entry=True, correlation=0.3):
    """X on mixed scales, y with delayed entry, and weights."""
    rng = np.random.default_rng(seed)
    Z = np.sqrt(1 - correlation) * rng.normal(size=(n, p))
    Z += np.sqrt(correlation) * rng.normal(size=(n, 1))
    coef = np.zeros(p)
    coef[:3] = [0.8, -0.6, 0.4][:p]
    baseline = -1.6 + 0.5 * np.sin(np.arange(n_periods))
    y = dsurv.simulate.discrete_hazard(
        Z, coef, baseline, link=link, censoring=0.05, random_state=rng
    ).y
    y["event"][0] = True
    if entry:
        late = rng.integers(0, y["time"]) * (rng.random(n) < 0.5)
        y = dsurv.make_target(y["time"], y["event"], entry=late)
    return Z * rng.uniform(0.2, 5, p) + rng.normal(size=p), y, rng.uniform(0.3, 3, n)


def split_spells(X, y, seed):
    """The same subjects, cut at random periods and shuffled; also each new row's old one."""
    rng = np.random.default_rng(seed)
    entry = y["entry"] if "entry" in y.dtype.names else np.zeros(len(y))
    pieces = []
    for i in range(len(y)):
        inside = np.arange(entry[i] + 1, y["time"][i])
        cuts = [entry[i], *inside[rng.random(len(inside)) < 0.4], y["time"][i]]
        pieces += [(i, *cuts[k : k + 2]) for k in range(len(cuts) - 1)]
    row, start, stop = np.array(pieces).T
    row = row.astype(int)
    event = y["event"][row] & (stop == y["time"][row])
    return X[row], dsurv.make_target(stop, event, entry=start, subject=row), row
