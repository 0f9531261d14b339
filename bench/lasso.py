"""The lasso's path against glmnet, adelie and glum, on one objective."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from scipy.special import expit, log_ndtr

import dsurv
from bench import peers, report, table, workloads
from bench.peers import Answer
from bench.report import Row
from bench.workloads import Table

CASES = workloads.SHAPES
PEERS = {"glmnet": "r", "adelie": "adelie", "glum": "glum"}
_SHARE = 0.8  # of a peer's violation, as the harness measures the baseline's in another basis


def _slopes(link: str, eta: np.ndarray, event: np.ndarray) -> np.ndarray:
    """Of each cell's loss, in its predictor."""
    if link == "logit":
        return expit(eta) - event
    if link == "cloglog":
        rate = np.exp(eta)
        return np.where(event, rate * np.exp(-rate) / np.expm1(-rate), rate)
    sign = 1 - 2 * event
    return sign * np.exp(-(eta**2) / 2 - log_ndtr(-sign * eta)) / np.sqrt(2 * np.pi)


def violation(
    cells: Table,
    link: str,
    alphas: np.ndarray,
    eta_of: Callable[[np.ndarray], np.ndarray],
    coefs: np.ndarray,
) -> float:
    """The worst violation of the optimality conditions along a path, as a share of alpha.

    `coefs` are those of the design's penalised columns.
    """
    worst, size = 0.0, cells.roots.shape[1]
    for chunk in np.array_split(np.arange(len(coefs)), 10):
        residual = _slopes(link, eta_of(chunk), cells.event[:, None]) / len(cells.event)
        free, slope = np.split(residual.T @ cells.design, [cells.n_splines], axis=1)
        slope, coef = (own.reshape(len(chunk), -1, size) for own in (slope, coefs[chunk]))
        length, alpha = np.linalg.norm(coef, axis=2), alphas[chunk, None]
        pull = alpha[..., None] * coef / np.where(length, length, 1)[..., None]
        penalised = np.linalg.norm(slope / np.sqrt(size) + pull, axis=2) - alpha * (length == 0)
        every = np.hstack([np.abs(residual.sum(axis=0))[:, None], np.abs(free), penalised])
        worst = max(worst, (every / alpha).max())
    return worst


def grid(cells: Table, link: str = "logit") -> np.ndarray:
    baseline = dsurv.PSpline(cells.n_splines + 1, penalty=0)
    groups = np.arange(cells.X.shape[1]) // cells.roots.shape[1]
    return dsurv.lasso_path(cells.X, cells.y, baseline=baseline, link=link, groups=groups).alphas


def race(
    cells: Table, names: Iterable[str], link: str = "logit", *, also_loosely: bool = False
) -> tuple[dict[str, Answer], dict[str, Answer]]:
    """The answers of these peers and of our builds, each with its violation.

    `also_loosely` adds ours as "loose", with no more accuracy than the best peer has.
    """
    alphas, answers = grid(cells, link), {}
    settings = {"link": link, "group_size": cells.roots.shape[1]}
    with peers.shared(alphas=alphas, **cells.arrays()) as folder:
        for peer in names:
            answer = answers[peer] = peers.run(PEERS[peer], peer, folder, **settings)
            fits = np.array(answer["coefs"])  # the intercept first
            answer["error"] = violation(
                cells,
                link,
                alphas,
                lambda k, fits=fits: fits[k, 0] + cells.design @ fits[k, 1:].T,
                fits[:, 1 + cells.n_splines :],
            )
        # The default tolerance, unless the fastest peer is more accurate than that.
        tol = min(1e-4, report.fastest(answers.values())["error"])
        settings["n_basis"] = cells.n_splines + 1
        ours = peers.ours("lasso", folder, tol=tol, **settings)
        if also_loosely:
            tol = min(answer["error"] for answer in answers.values())
            ours["loose"] = peers.run("ours", "lasso", folder, tol=_SHARE * tol, **settings)
    for answer in ours.values():
        coefs, baselines = np.array(answer["coefs"]), np.array(answer["baselines"])
        grouped = coefs.reshape(len(coefs), *cells.roots.shape[:2])
        answer["error"] = violation(
            cells,
            link,
            alphas,
            lambda k, b=coefs, g=baselines: g[k].T[cells.period] + (cells.X @ b[k].T)[cells.row],
            np.einsum("kgi,gij->kgj", grouped, cells.roots),
        )
    return answers, ours


def measure(name: str) -> Iterator[Row]:
    data = workloads.draw(name)
    # On wide data glum takes ten times as long as the others.
    names = [peer for peer in PEERS if (name, peer) != ("wide", "glum")]
    cells = workloads.expand(data.X, data.y, workloads.n_basis(name))
    answers, ours = race(cells, names, also_loosely=True)
    loose = ours.pop("loose")
    errors = min(own["error"] for own in answers.values()), max(o["error"] for o in ours.values())
    peaks = min(own["peak"] for own in answers.values()), ours[peers.BEST]["peak"], data.X.nbytes
    after = {
        "Violation: best peer, dsurv": ", ".join(f"{error:.0e}" for error in errors),
        "MB: least peer; dsurv; X": table.megabytes(*peaks),
    }
    before = {"Workload": name} | report.times(answers)
    yield report.contest("lasso", before, report.fastest(answers.values()), ours, after)
    equal = {"Workload": name, "dsurv": table.seconds(loose["seconds"])}
    for peer, answer in answers.items():
        equal[f"Against {peer}"] = table.ratio(answer["seconds"] / loose["seconds"])
    yield Row("lasso-equal", equal | {"Violation": f"{loose['error']:.0e}"})
