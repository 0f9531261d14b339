import argparse
from time import perf_counter

from bench import report, table
from bench.suites import SIMULATIONS, TIMED


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", description="Time dsurv beside its peers.")
    parser.add_argument(
        "suites",
        nargs="*",
        default=list(TIMED),
        help=f"by default {', '.join(TIMED)}; also {', '.join(SIMULATIONS)}",
    )
    parser.add_argument("--only", nargs="+", metavar="CASE", help="skip the other cases")
    options = parser.parse_args()
    if unknown := set(options.suites) - {*TIMED, *SIMULATIONS}:
        parser.error(f"no suite is called {unknown.pop()}")
    if options.only and set(options.suites) <= set(TIMED):
        known = dict.fromkeys(case for name in options.suites for case in TIMED[name].CASES)
        if unknown := set(options.only) - set(known):
            parser.error(f"no case is called {unknown.pop()}; choose from {', '.join(known)}")
    print(report.machine())
    for name in options.suites:
        print(f"\n## {name}", flush=True)
        start = perf_counter()
        if name in TIMED:
            time_suite(name, options.only)
        else:
            SIMULATIONS[name](options.only)
        print(f"\n{name} took {perf_counter() - start:.0f} s")


def time_suite(name: str, only: list[str] | None) -> None:
    suite, columns = TIMED[name], []
    for case in suite.CASES:
        if only is None or case in only:
            rows = list(suite.measure(case))
            report.keep(name, case, rows)
            for row in rows:
                if list(row.cells) != columns:
                    columns = list(row.cells)
                    print()
                    table.header(*columns)
                table.row(*row.cells.values())


if __name__ == "__main__":
    main()
