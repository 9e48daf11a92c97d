"""The aerial detectors on KIT AIS's frames, against `transformers`' Deformable DETR."""

from collections.abc import Iterator
from pathlib import Path

import jax
import torch
import transformers

from benchmarks.timing import DEVICE, Row, make_comparison_row, time_interleaved
from mvbev import api
from mvbev.families.transtrack.network import TransTrack
from mvbev.training.config import load_config

SEQUENCE, FRAME_COUNT = "MunichCrossroad02", 8  # the largest of the test split


def time_aerial_detectors(data_directory: Path) -> Iterator[Row]:
    """Both DETRs have random weights, process the frame without tiling, and have 500 queries."""
    steps = list(
        api.load_test_split("aerial:kit_ais", data_directory / "kit_ais")[0][SEQUENCE][:FRAME_COUNT]
    )
    image, model = steps[0].images[0], api.load_model("aerial")
    backbone = transformers.ResNetConfig(out_indices=[2, 3, 4])
    peer_config = transformers.DeformableDetrConfig(
        backbone_config=backbone, num_queries=500, with_box_refine=True
    )
    peer = transformers.DeformableDetrForObjectDetection(peer_config).eval().to(DEVICE)
    pixels = torch.tensor(image / 255, dtype=torch.float32, device=DEVICE).permute(2, 0, 1)[None]

    def detect(network: TransTrack, images: jax.Array) -> object:
        pyramid = network.backbone(images)
        return network.detect(pyramid, pyramid)[0].layers[-1]

    thesis_network = TransTrack(**load_config("transtrack", {"size": "thesis"}).model)
    params = jax.jit(lambda x: thesis_network.init(jax.random.key(0), x, method=detect))(
        image[None, :64, :64]
    )
    run_detector = jax.jit(
        lambda params, images: thesis_network.apply(params, images, method=detect)
    )
    seconds, compile_seconds = time_interleaved(
        {
            "thesis-size detector": lambda: run_detector(params, image[None]),
            "aerial.py with tracking": lambda: [
                active_tracks.ids for *_, active_tracks in api.LiveTracker(model).run(steps)
            ],
            "peer": torch.no_grad()(lambda: peer(pixel_values=pixels).logits),
        }
    )
    for path, frame_count in (
        ("thesis-size detector", 1),
        ("aerial.py with tracking", FRAME_COUNT),
    ):
        row = make_comparison_row(
            path, seconds[path] / frame_count, "Deformable DETR", seconds["peer"]
        )
        yield row | {"compile": compile_seconds[path]}
