"""Flags that several commands share."""

import argparse
import math

OVERRIDE_PREFIX = "--config."
DEFAULT_DETECTOR = "facebook/detr-resnet-50"


def parse_positive_float(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be a positive number")
    return float(text)


def parse_with_overrides(
    parser: argparse.ArgumentParser, argv: list[str] | None
) -> tuple[argparse.Namespace, dict[str, str]]:
    """Returns the arguments, and the text of each --config.KEY for `apply_overrides` to parse."""
    unknown_arguments = parser.parse_known_args(argv)[1]
    flags = dict.fromkeys(
        argument.partition("=")[0]
        for argument in unknown_arguments
        if argument.startswith(OVERRIDE_PREFIX)
    )
    for flag in flags:
        parser.add_argument(flag, dest=flag)
    args = parser.parse_args(argv)
    return args, {flag.removeprefix(OVERRIDE_PREFIX): getattr(args, flag) for flag in flags}


def add_detector_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--detector",
        default=DEFAULT_DETECTOR,
        metavar="NAME|DIR",
        help="the weights that find people with no trained model (%(default)s)",
    )
