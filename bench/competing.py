"""Competing risks against MNLogit and pydts on the expanded table, whose cost is not counted."""

from bench import agreement, peers, workloads

ESTIMATES = ["coef", "std_error"]
PEERS = {"MNLogit": "statsmodels", "DataExpansionFitter": "pydts", "TwoStagesFitter": "pydts"}


def run(only: list[str] | None) -> None:
    agreement.header(ESTIMATES)
    for name in workloads.names(only, workloads.SUBJECTS):
        compare(name)
    print("\nMNLogit fits dsurv's model. pydts fits a separate logit for each cause, which is")
    print("a slightly different model, so its differences are not errors.")


def compare(name: str) -> None:
    data = workloads.draw_competing(name)
    cells, cause, answers = workloads.expand(name, data), data.y["cause"], {}
    arrays = workloads.arrays(data, cells) | {"outcome": cells.event * cause[cells.subject]}
    with peers.shared(cause=cause, period=cells.period, **arrays) as folder:
        for job, peer in PEERS.items():
            answer = peers.run(peer, job, folder)
            answers[f"{peer} {answer['version']} {job}"] = agreement.in_units(answer, cells.sd)
        for build in peers.BUILDS:
            answers[f"dsurv {build}"] = peers.run("ours", "competing", folder, build)
    agreement.rows(name, answers, answers[f"dsurv {peers.BUILDS[0]}"], ESTIMATES)
