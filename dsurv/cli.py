"""The `dsurv` command."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from dsurv import __version__

_STUDIES = {
    "lasso-vs-boosting": "the simulation of Bere et al.: Tables 1 to 4 and Figure 1",
    "aalen-ridge": "bias and variance of the ridge estimators for Aalen's model",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="dsurv", description="Regularised survival models.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    reproduce = commands.add_parser("reproduce", help="rerun a paper's simulation study")
    reproduce.add_argument(
        "study", choices=_STUDIES, help="; ".join(f"{k}: {v}" for k, v in _STUDIES.items())
    )
    reproduce.add_argument("--out", required=True, type=Path, metavar="DIR", help="output folder")
    reproduce.add_argument(
        "--replicates", type=int, default=100, metavar="R", help="per scenario (default 100)"
    )
    reproduce.add_argument(
        "--jobs", type=int, default=-1, metavar="J", help="processes (default -1: every core)"
    )
    reproduce.add_argument("--seed", type=int, default=0, metavar="S", help="(default 0)")
    return parser


def _reproduce(name: str, out: Path, replicates: int, jobs: int, seed: int) -> None:
    from joblib import cpu_count

    from dsurv.data.checks import check_count
    from dsurv.study import folder

    check_count("--replicates", replicates, 1, 100_000)
    check_count("--seed", seed, 0, 2**64 - 1)
    if jobs != -1:
        check_count("--jobs", jobs, 1, 4096)
    study = import_module(f"dsurv.study.{name.replace('-', '_')}")
    folder.claim(out, name, seed, replicates, ["replicates.csv", "summary.csv", study.FIGURE])
    results, summary = study.run(replicates, seed, min(jobs, cpu_count()))
    folder.write_table(results, out / "replicates.csv")
    folder.write_table(summary, out / "summary.csv")
    print(study.report(summary))
    if find_spec("matplotlib"):
        study.draw_figure(results, out / study.FIGURE)
    else:
        print("No figure was drawn: it needs matplotlib (pip install matplotlib).", file=sys.stderr)
    print(f"\nResults are in {out}")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        _reproduce(options.study, options.out, options.replicates, options.jobs, options.seed)
    except (ValueError, OSError) as error:
        print(f"dsurv: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("dsurv: interrupted", file=sys.stderr)
        return 130
    return 0
