"""Boosting with 25 bootstrap resamples against glmboost and cvrisk, at one iteration count."""

from bench import peers, table, workloads

RESAMPLES = 25
# Iterations, and how many glmboost really runs. Where that is fewer, it runs on the whole sample
# only, and the time of its iterations (not of its set-up) is scaled up to all 26 runs.
ITERATIONS = {
    "paper20": (2000, 2000),
    "paper100": (2000, 2000),
    "cohort": (1000, 100),
    "wide": (1000, 100),
    "tall": (500, 10),
}


def run(only: list[str] | None) -> None:
    table.header("workload", "iterations", "solver", "seconds", "speed-up", "peak MB", "X MB")
    for name in workloads.names(only):
        data, (count, timed) = workloads.draw(name), ITERATIONS[name]
        settings = {"iterations": count, "resamples": RESAMPLES}
        with peers.shared(**workloads.arrays(data, workloads.expand(name, data))) as folder:
            peer = peers.run("r", "glmboost", folder, timed=timed, **settings)
            answers = {f"glmboost {peer['version']}{', scaled' * (timed < count)}": peer}
            for build in peers.BUILDS:
                answers[f"dsurv {build}"] = peers.run("ours", "boosting", folder, build, **settings)
        for solver, answer in answers.items():
            table.row(
                name,
                count,
                solver,
                table.seconds(answer["seconds"]),
                table.ratio(peer["seconds"] / answer["seconds"]),
                table.megabytes(answer["peak"]),
                table.megabytes(data.X.nbytes),
            )
