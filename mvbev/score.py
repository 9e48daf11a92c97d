"""Scores tracks or detections against labels: points on the ground, or boxes."""

import argparse
import json
import re
from pathlib import Path

from mvbev.diagnostics import collect_diagnostics
from mvbev.errors import exit_with_message
from mvbev.evaluation.scoring import score_files
from mvbev.flags import parse_positive_float
from mvbev.metrics.scores import DETECTION_RADIUS_M, TRACK_RADIUS_M
from mvbev.metrics.table import format_scores


def parse_image_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d*)[x,]([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not WIDTHxHEIGHT, such as 1920x1080")
    return int(match[1]), int(match[2])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m mvbev.score", description=__doc__)
    parser.add_argument(
        "labels", type=Path, help="a CSV, MOTChallenge or JSON file, or a directory"
    )
    parser.add_argument(
        "tracks", type=Path, help="the same formats; two directories' files are paired by name"
    )
    parser.add_argument(
        "--radius",
        type=parse_positive_float,
        default=DETECTION_RADIUS_M,
        help="metres, for detection (%(default)s)",
    )
    parser.add_argument(
        "--track_radius",
        type=parse_positive_float,
        default=TRACK_RADIUS_M,
        help="metres, for tracking (%(default)s)",
    )
    parser.add_argument(
        "--image_size", type=parse_image_size, help="WIDTHxHEIGHT, for normalized boxes"
    )
    parser.add_argument("--json", action="store_true", help="print only JSON")
    args = parser.parse_args(argv)
    with exit_with_message(), collect_diagnostics() as diagnostics:
        scores = score_files(
            args.labels, args.tracks, args.radius, args.track_radius, args.image_size
        )
    if diagnostics:
        scores["diagnostics"] = list(map(str, diagnostics))
    print(json.dumps(scores, indent=2) if args.json else format_scores(scores))


if __name__ == "__main__":
    main()
