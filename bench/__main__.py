import argparse
import platform
from pathlib import Path

from bench import (
    aalen,
    aalen_levels,
    boosting,
    competing,
    evaluation,
    frailty,
    lasso,
    regression,
    scaling,
    selection,
    studies,
)
from bench.peers import install

SUITES = {
    "lasso": lasso.run,
    "boosting": boosting.run,
    "regression": regression.run,
    "frailty": frailty.run,
    "competing": competing.run,
    "evaluation": evaluation.run,
    "aalen": aalen.run,
    "aalen-levels": aalen_levels.run,
    "workers": scaling.run,
    "studies": studies.run,
    "selection": selection.run,
    "uncertainty": selection.run_uncertainty,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", description="Time dsurv beside its peers.")
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD", help="skip the other workloads")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite is called {unknown.pop()}")
    install()
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].splitlines()[:1]
    print(f"{''.join(cpu).strip(': ' + chr(9))}, {platform.machine()}, one thread each")
    for name in options.suites or SUITES:
        print(f"\n## {name}\n", flush=True)
        SUITES[name](options.only)


if __name__ == "__main__":
    main()
