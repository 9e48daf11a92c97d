"""Trains a model, tracks the test split and prints its scores."""

import argparse
from pathlib import Path

from mvbev.errors import exit_with_message
from mvbev.flags import parse_with_overrides


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m mvbev.main",
        description=__doc__,
        epilog="--config.KEY=VALUE overrides a setting, as in --config.steps=100.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--config", required=True, metavar="FILE[:DATASET]", help="such as configs/dir.py:terrace")
    add("--data", type=Path, metavar="DIR", help="the dataset's directory, as downloaded")
    add("--workdir", type=Path, metavar="DIR", help="default: runs/METHOD_DATASET")
    add("--mode", choices=("train", "eval"), default="train")
    add("--out", type=Path, metavar="DIR", help="where --mode=eval writes; default: WORKDIR/eval")
    add("--checkpoint", metavar="STEP|best", help="what --mode=eval scores; default: the last")
    host_flags = parser.add_argument_group(
        "several hosts, each with the same command and a shared workdir"
    )
    host_flags.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    host_flags.add_argument("--processes", type=int, default=1, metavar="N")
    host_flags.add_argument("--process", type=int, default=0, metavar="I", help="from 0")
    args, overrides = parse_with_overrides(parser, argv)
    if bool(args.coordinator) != (args.processes > 1) or not 0 <= args.process < args.processes:
        parser.error("--coordinator goes with --processes=N above 1, and --process from 0 to N - 1")
    if args.coordinator and args.mode == "eval":
        parser.error("--mode=eval runs on one host")
    if (args.out or args.checkpoint) and args.mode != "eval":
        parser.error("--out and --checkpoint go with --mode=eval")

    with exit_with_message():
        # Imported late, so that --help and a mistyped flag return at once.
        from mvbev import api
        from mvbev.models.parallel import initialize_distributed

        api.configure_process()
        if args.coordinator:
            initialize_distributed(args.coordinator, args.processes, args.process)
        paths = {"data": args.data, "workdir": args.workdir}
        if args.mode == "train":
            result = api.train(args.config, overrides, **paths)
        else:
            result = api.evaluate(
                args.config, overrides, out=args.out, checkpoint=args.checkpoint, **paths
            )
    if args.process == 0:
        print(result)


if __name__ == "__main__":
    main()
