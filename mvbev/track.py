"""Tracks people in a scene's cameras, vehicles in a drone's footage, or any detector's rows."""

import argparse
import contextlib
import sys

from mvbev.errors import exit_with_message
from mvbev.flags import add_detector_flag


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m mvbev.track", description=__doc__)
    add_flag = parser.add_argument
    add_flag("source", nargs="*", help="a scene.yaml, a drone's video, or one video per camera")
    add_flag("--out", required=True, metavar="DIR")
    add_flag("--model", metavar="WORKDIR|FILE", help="default: one that needs no training")
    add_flag("--detections", metavar="FILE", help="points or boxes: CSV or MOTChallenge")
    add_flag(
        "--fps",
        metavar="N",
        help="the frame rate of --detections or of a directory; else the steps per second",
    )
    add_flag(
        "--source_fps",
        metavar="N",
        help="the rate at which a video was recorded, if its header is wrong or has none",
    )
    add_flag("--gsd", metavar="METRES", help="per pixel, in a view from above")
    add_flag("--scale", metavar="X1,Y1,X2,Y2,METRES", help="two pixels, and their distance")
    add_flag("--threshold", metavar="SCORE", help="of a detection that starts a track")
    add_flag("--online", action="store_true", help="use no later frames: skip refinement")
    add_flag("--ground", action="store_true", help="the one video is a fixed camera, not a drone")
    add_flag("--start", metavar="TIME", help="of the part to track: seconds, M:SS or H:MM:SS")
    add_flag("--end", metavar="TIME", help="of the part to track")
    add_flag("--duration", metavar="TIME", help="of the part to track, or of a live run")
    add_flag("--no_video", action="store_true", help="do not draw tracks.mp4")
    add_flag("--jsonl", action="store_true", dest="iterate", help="print each live step as JSON")
    add_detector_flag(parser)
    args = parser.parse_intermixed_args(argv)
    with exit_with_message():
        # Imported late, so that --help is fast and --detections imports no JAX.
        from mvbev.jobs.track import track

        if args.source and not args.detections:
            from mvbev.runtime import configure_process

            configure_process()
        result = track(**vars(args))
        if not args.iterate:
            print(result)
            return
        with contextlib.closing(result), contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
            for update in result:
                # Unbuffered, so that a closed pipe leaves nothing to flush at exit.
                with open(sys.stdout.fileno(), "w", closefd=False) as file:
                    print(update.to_json(), file=file)


if __name__ == "__main__":
    main()
