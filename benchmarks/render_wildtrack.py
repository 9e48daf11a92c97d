"""Writes a rendered, full-size stand-in for WILDTRACK's download (about 8 GB).

python -m benchmarks.render_wildtrack WILDTRACK_DIR OUT_DIR
"""

import argparse
import shutil
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from mvbev.datasets.multi_camera import read_wildtrack_annotations
from mvbev.datasets.renderer import Renderer
from mvbev.readers.images import encode_image


def render_download(source_directory: Path, output_directory: Path) -> None:
    cameras, labels = read_wildtrack_annotations(source_directory)
    renderer = Renderer(
        cameras, {frame: (people.ids, people.positions) for frame, people in labels.items()}
    )
    output_directory.mkdir(parents=True)
    for name in ("annotations_positions", "calibrations"):
        shutil.copytree(
            source_directory / name, output_directory / name, copy_function=shutil.copyfile
        )
    # Without noise, the PNGs would be a fraction of a photograph's size.
    noise = np.random.default_rng(0).integers(8, size=(1080, 1920, 3), dtype=np.uint8)
    for frame in tqdm(labels, "Rendering"):
        for view in range(len(cameras)):
            path = output_directory / "Image_subsets" / f"C{view + 1}" / f"{frame:08d}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(
                encode_image(cv2.add(renderer.render_image(frame, view), noise), ".png")
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source_directory", type=Path, help="WILDTRACK's labels and calibration")
    parser.add_argument("output_directory", type=Path, help="must not exist yet")
    render_download(**vars(parser.parse_args()))
