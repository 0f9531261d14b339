"""The lasso's path against glmnet, adelie and glum, on one objective."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

import dsurv
from bench import peers, table, workloads

PEERS = {"glmnet": "r", "adelie": "adelie", "glum": "glum"}


def violation(
    cells: workloads.Table, alphas: np.ndarray, eta_of: Callable, coefs: np.ndarray
) -> float:
    """The worst violation of the optimality conditions along a path, as a share of alpha."""
    worst = 0.0
    for chunk in np.array_split(np.arange(len(coefs)), 10):
        residual = (expit(eta_of(chunk)) - cells.event[:, None]) / len(cells.event)
        free, slope = np.split(residual.T @ cells.design, [cells.n_splines], axis=1)
        signs, alpha = np.sign(coefs[chunk]), alphas[chunk, None]
        penalised = np.where(signs, np.abs(slope + alpha * signs), np.abs(slope) - alpha)
        every = np.hstack([np.abs(residual.sum(axis=0))[:, None], np.abs(free), penalised])
        worst = max(worst, (every / alpha).max())
    return worst


def run(only: list[str] | None) -> None:
    table.header("workload", "solver", "seconds", "speed-up", "worst violation", "peak MB", "X MB")
    for name in workloads.names(only):
        compare(name)


def compare(name: str) -> None:
    data, size = workloads.draw(name), workloads.n_basis(name)
    cells = workloads.expand(name, data)
    # The peers cannot penalise the baseline's roughness, so nobody does.
    alphas = dsurv.lasso_path(data.X, data.y, baseline=dsurv.PSpline(size, penalty=0)).alphas
    answers = {}
    with peers.shared(alphas=alphas, **workloads.arrays(data, cells)) as folder:
        for peer, worker in PEERS.items():
            answer = answers[peer] = peers.run(worker, peer, folder, n_splines=cells.n_splines)
            fits = np.array(answer["coefs"])  # the intercept first
            answer["violation"] = violation(
                cells,
                alphas,
                lambda k, fits=fits: fits[k, 0] + cells.design @ fits[k, 1:].T,
                fits[:, 1 + cells.n_splines :],
            )
        fastest = min(answers.values(), key=lambda answer: answer["seconds"])
        for build in peers.BUILDS:
            # The default tolerance, unless the fastest peer is more accurate than that.
            tol = min(1e-4, fastest["violation"])
            answer = peers.run("ours", "lasso", folder, build, n_basis=size, tol=tol)
            coefs, baselines = np.array(answer["coefs"]), np.array(answer["baselines"])
            answer["violation"] = violation(
                cells,
                alphas,
                lambda k, b=coefs, g=baselines: (
                    g[k].T[cells.period] + (data.X @ b[k].T)[cells.subject]
                ),
                coefs,
            )
            answers[f"dsurv {build}"] = answer
    for solver, answer in answers.items():
        table.row(
            name,
            f"{solver} {answer.get('version', '')}".strip(),
            table.seconds(answer["seconds"]),
            table.ratio(fastest["seconds"] / answer["seconds"]),
            f"{answer['violation']:.0e}",
            table.megabytes(answer["peak"]),
            table.megabytes(data.X.nbytes),
        )
