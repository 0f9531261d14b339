"""The `dsurv` command."""

import argparse
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

lazy from joblib import cpu_count

from dsurv import __version__
lazy from dsurv.data.checks import MAX_OUTPUT, check_count
lazy from dsurv.study.definition import Study
lazy from dsurv.study.folder import FIGURE, MANIFEST
lazy from dsurv.study.merge import merge_results
lazy from dsurv.study.results import Results
lazy from dsurv.study.study_file import read_study, run_power_file

_PAPERS = {
    "lasso-vs-boosting": "the simulation of Bere et al.: Tables 1 to 4 and Figure 1",
    "aalen-ridge": "bias and variance of the ridge estimators for Aalen's model",
}
_KEPT = "Finished results are kept, and the same command carries on."


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(
            f"must be I/K with I from 1 to K, as in 3/10, not {text!r}"
        )
    return int(match[1]), int(match[2])


def _parser() -> argparse.ArgumentParser:
    running = argparse.ArgumentParser(add_help=False)
    option = running.add_argument
    option("--out", required=True, type=Path, metavar="DIR", help="the folder of results")
    option("--replicates", type=int, metavar="R", help="per scenario (default: the study's own)")
    option("--jobs", type=int, default=-1, metavar="J", help="processes (default -1: every core)")
    option("--scheduler", metavar="ADDRESS", help="use the workers of this Dask scheduler")
    option("--timeout", type=float, metavar="S", help="stop a fit after this many seconds")
    option("--shard", type=_shard, metavar="I/K", help="do the I-th of K parts, to be merged later")

    parser = argparse.ArgumentParser(prog="dsurv", description="Regularised survival models.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    study = commands.add_parser("study", parents=[running], help="run a study from a TOML file")
    study.add_argument("file", type=Path, metavar="FILE")
    study.set_defaults(command=_study)
    reproduce = commands.add_parser("reproduce", parents=[running], help="rerun a paper's study")
    reproduce.add_argument(
        "paper", choices=_PAPERS, help="; ".join(f"{k}: {v}" for k, v in _PAPERS.items())
    )
    reproduce.add_argument("--seed", type=int, default=0, metavar="S", help="(default 0)")
    reproduce.set_defaults(command=_reproduce)
    power = commands.add_parser("power", help="find a sample size, from a TOML file")
    power.add_argument("file", type=Path, metavar="FILE")
    power.add_argument("--jobs", type=int, default=-1, metavar="J", help="processes (default -1)")
    power.set_defaults(command=_power, out=None)
    merge = commands.add_parser("merge", help="gather a study's shards")
    merge.add_argument(
        "out", type=Path, metavar="DIR", help="the folder that the shards were given"
    )
    merge.add_argument(
        "others", nargs="*", type=Path, metavar="OTHER", help="further folders to copy from"
    )
    merge.set_defaults(command=_merge)
    return parser


def _jobs(options: argparse.Namespace) -> int:
    if options.jobs != -1:
        check_count("--jobs", options.jobs, 1, 4096)
    return int(min(options.jobs, cpu_count()))


def _run(study: Study, options: argparse.Namespace) -> Results:
    if options.replicates is not None:
        check_count("--replicates", options.replicates, 1, MAX_OUTPUT)
    return study.run(
        options.out,
        options.replicates,
        n_jobs=_jobs(options),
        scheduler=options.scheduler,
        shard=options.shard,
        timeout=options.timeout,
        verbose=True,
    )


def _study(options: argparse.Namespace) -> int:
    results = _run(read_study(options.file), options)
    print(results.table().to_string())
    return _report(results, options.shard is not None)


def _merge(options: argparse.Namespace) -> int:
    results = merge_results(options.out, options.others)
    print(results.table().to_string())
    return _report(results, is_shard=False)


def _power(options: argparse.Namespace) -> int:
    found = run_power_file(options.file, _jobs(options))
    print(found.curve.to_string(index=False, float_format="{:.3f}".format, na_rep=""))
    print(f"\n{found}")
    return 0


def _reproduce(options: argparse.Namespace) -> int:
    paper = import_module(f"dsurv.study.papers.{options.paper.replace('-', '_')}")
    results = _run(paper.study(check_count("--seed", options.seed, 0, 2**64 - 1)), options)
    if options.shard is None:
        summary = paper.summary(results)
        has_failures = summary["failures"].any()
        results.write_summary(
            summary if has_failures else summary.drop(columns=["replicates", "failures"])
        )
        print(paper.report(summary))
        if find_spec("matplotlib"):
            paper.draw_figure(results, results.path / FIGURE)
        else:
            print(
                "No figure was drawn: it needs matplotlib (pip install matplotlib).",
                file=sys.stderr,
            )
    return _report(results, options.shard is not None)


def _report(results: Results, is_shard: bool) -> int:
    """Return the exit status, which is 1 if every fit failed."""
    counts = results.counts()
    print(f"\nResults are in {results.path}")
    if counts["failed"]:
        first = results.failures().iloc[0]
        print(
            f"{counts['failed']:,} of {counts['done']:,} fits failed, and are left out of the "
            f"means. The first is {first['method']!r} in replicate {first['replicate']}: "
            f"{first['error']}",
            file=sys.stderr,
        )
    if counts["warned"]:
        print(f"{counts['warned']:,} fits warned; see the column 'warning'.", file=sys.stderr)
    if counts["missing"] and not is_shard:
        print(f"{counts['missing']:,} fits are still missing.", file=sys.stderr)
    return int(0 < counts["failed"] == counts["done"])


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        return int(options.command(options))
    except ValueError as error:
        print(f"dsurv: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        has_results = options.out is not None and (options.out / MANIFEST).is_file()
        print(f"dsurv: {error}. {_KEPT * has_results}".rstrip(), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"dsurv: interrupted. {_KEPT * (options.out is not None)}".rstrip(), file=sys.stderr)
        return 130
