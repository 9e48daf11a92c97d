"""Labels a scene's people with the zero-shot detector, to train configs/multiview.py:scene."""

import argparse
from pathlib import Path

from mvbev.errors import exit_with_message
from mvbev.flags import add_detector_flag


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m mvbev.label", description=__doc__)
    parser.add_argument("scene", type=Path, help="a scene.yaml with calibrated cameras")
    parser.add_argument(
        "--out", required=True, type=Path, metavar="FILE", help="such as labels.csv"
    )
    parser.add_argument("--steps", type=int, default=300, help="how many to label (%(default)s)")
    add_detector_flag(parser)
    args = parser.parse_args(argv)
    if not 1 <= args.steps <= 100_000 or args.out.is_dir():
        parser.error("--steps must be from 1 to 100000, and --out a file")
    with exit_with_message():
        # Imported late, so that --help is fast.
        from mvbev.jobs.labelling import label_scene
        from mvbev.runtime import configure_process

        configure_process()
        print(label_scene(args.scene, args.out, args.steps, args.detector))


if __name__ == "__main__":
    main()
