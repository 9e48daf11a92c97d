"""Runs a sweep's unfinished runs, and prints its table."""

import argparse
import sys
from pathlib import Path

from mvbev.errors import exit_with_message
from mvbev.flags import parse_with_overrides


def parse_seeds(text: str) -> list[int]:
    return sorted({int(seed) for seed in text.split(",")})


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m mvbev.sweep",
        description=__doc__,
        epilog="--config.KEY=VALUE overrides a setting in every run.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "--sweep",
        required=True,
        metavar="FILE[:DATASET]",
        help="such as configs/sweeps/paper_table_1.py",
    )
    add("--workdir", required=True, type=Path, metavar="DIR", help="holds a directory for each run")
    add("--data", type=Path, metavar="DIR", help="the dataset's directory, as downloaded")
    add(
        "--seeds", type=parse_seeds, default=[0], metavar="0,1,2", help="each run is made with each"
    )
    add(
        "--slurm", nargs="*", metavar="KEY=VALUE", help="submit to Slurm, with these sbatch options"
    )
    add("--dry_run", action="store_true", help="only list the jobs")
    args, overrides = parse_with_overrides(parser, argv)

    with exit_with_message():
        # Imported late, so that --help and a mistyped flag return at once.
        from mvbev.sweeps import launch, plan, report, schedule

        sweep = plan.load_sweep(args.sweep, args.workdir, args.data, args.seeds, overrides)
        if args.dry_run:
            print("\n".join(job.describe() for job in sweep.jobs))
            return
        launcher = (
            launch.LocalLauncher() if args.slurm is None else launch.SlurmLauncher(args.slurm)
        )
        unfinished = schedule.run_jobs(sweep, launcher)
        print(report.write_report(sweep))
    if unfinished:
        sys.exit(f"error: unfinished: {', '.join(unfinished)}. The same command retries them.")


if __name__ == "__main__":
    main()
