"""A random intercept against lme4's glmer on the expanded table, whose cost is not counted."""

from bench import agreement, peers, workloads

ESTIMATES = ["coef", "std_error", "sd"]
# Quadrature points, from the quickest up. With 0, the coefficients ignore the Laplace correction.
POINTS = {0: "nAGQ=0", 1: "Laplace", 7: "nAGQ=7"}
LIMITS = {"5k": 120, "50k": 60}  # seconds, after which glmer is stopped


def run(only: list[str] | None) -> None:
    agreement.header(ESTIMATES)
    for name in workloads.names(only, workloads.SUBJECTS):
        compare(name)
    print(
        "\nOnly nAGQ=7 aims at dsurv's accuracy. glmer runs with nloptwrap and calc.derivs=FALSE,"
    )
    print("which halves its time; its standard errors are then approximate.")
    print("Once a fit is stopped at its time limit, those with more points are left out.")


def compare(name: str) -> None:
    data = workloads.draw_clustered(name)
    cells, answers = workloads.expand(name, data), {}
    with peers.shared(cluster=data.cluster, **workloads.arrays(data, cells)) as folder:
        for points, method in POINTS.items():
            answer = peers.run("r", "glmer", folder, points=points, limit=LIMITS[name])
            answers[f"glmer {answer['version']}, {method}"] = agreement.in_units(answer, cells.sd)
            if answer.get("stopped"):
                break
        for build in peers.BUILDS:
            answers[f"dsurv {build}"] = peers.run(
                "ours", "frailty", folder, build, n_basis=workloads.n_basis(name)
            )
    agreement.rows(name, answers, answers[f"dsurv {peers.BUILDS[0]}"], ESTIMATES)
