"""The multi-view network: from calibrated views to bird's-eye-view (BEV) maps."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Float, UInt8
from scipy.special import expit

from mvbev.components import get_component
from mvbev.families.multiview import lifting  # noqa: F401 (registers its components)
from mvbev.geometry.cameras import Array, Camera
from mvbev.geometry.grid import Grid
from mvbev.models import resnet
from mvbev.models.centres import HEATMAP_BIAS, find_peaks
from mvbev.models.directions import DirectionalFeatures
from mvbev.models.encoders import DEFAULT_ENCODER, encode_images
from mvbev.models.layers import Conv, Head, UpsampleBlock, make_channel_norm, make_instance_norm
from mvbev.records import Detections

STRIDE, COMPACT_STRIDE = 4, 8
EMBEDDING_SIZE = 64
MAX_CPU_BATCH_PIXELS = 2_000_000


class Views(NamedTuple):
    """The network's input. The cameras are stacked, with the grid's corner as their origin."""

    images: UInt8[Array, "views h w 3"]
    cameras: Camera


class GroundMaps(NamedTuple):
    logits: Float[Array, "rows columns"]
    offsets: Float[Array, "rows columns 2"]  # from the cell's centre, in cells
    embeddings: Float[Array, "rows columns d"]


class ImageMaps(NamedTuple):
    logits: Float[Array, "views h w"]
    embeddings: Float[Array, "views h w d"]


class Encoder(nn.Module):
    """The per-view backbone and heads."""

    directions: str
    channels: int
    frozen_stages: int
    stride: int
    backbone: str

    @nn.compact
    def __call__(self, views: Views) -> tuple[Float[Array, "views h w c"], ImageMaps]:
        fine, medium, coarse = encode_images(
            self.backbone, views.images, frozen_stages=self.frozen_stages
        )
        if self.stride == STRIDE:
            coarse, medium = UpsampleBlock(self.channels, name="UpStep_1")(coarse, medium), fine
        features = UpsampleBlock(self.channels, name="UpStep_0")(coarse, medium)
        # Used only in training. In inference, jit eliminates them as dead code.
        maps = ImageMaps(
            Head(self.channels, 1, HEATMAP_BIAS, name="heatmap")(features)[..., 0],
            Head(self.channels, EMBEDDING_SIZE, name="identity")(features),
        )
        if self.directions != "none":
            add_directions = DirectionalFeatures(self.directions, name="directions")
            features = add_directions(features, _scale_cameras(views, self.stride))
        return features, maps


class Decoder(nn.Module):
    channels: int

    @nn.compact
    def __call__(self, volume: Float[Array, "h w heights c"]) -> Float[Array, "1 h w c"]:
        bev = Head(self.channels, self.channels, name="Head_0")(
            volume.reshape(1, *volume.shape[:2], -1)
        )
        x = nn.relu(make_instance_norm("InstanceNorm_0")(Conv(64, 7, stride=2, name="Conv_0")(bev)))
        # With the paper's batch size of 1, batch norm equals instance norm.
        *skips, x = resnet.Stages(make_instance_norm, name="stages")(x)
        for index, skip in enumerate(reversed([bev, *skips])):
            x = UpsampleBlock(self.channels, name=f"UpStep_{index}")(x, skip)
        return x


class CompactDecoder(nn.Module):
    """A decoder with local normalization and a receptive field of a few metres."""

    channels: int

    @nn.compact
    def __call__(self, volume: Float[Array, "h w heights c"]) -> Float[Array, "1 h w c"]:
        def apply_block(index: int, x: Array, channels: int, stride: int = 1) -> Array:
            return resnet.Block(
                ((channels, 3, stride), (channels, 3, 1)),
                make_channel_norm,
                False,
                name=f"Block_{index}",
            )(x)

        width, columns = self.channels, volume.reshape(1, *volume.shape[:2], -1)
        bev = nn.relu(make_channel_norm("LayerNorm_0")(Conv(width, 1, name="Conv_0")(columns)))
        bev = apply_block(0, bev, width)
        bev = UpsampleBlock(width, name="UpStep_0")(
            apply_block(2, apply_block(1, bev, 2 * width, 2), 2 * width), bev
        )
        return nn.relu(make_channel_norm("LayerNorm_1")(Conv(width, 3, name="Conv_1")(bev)))


class MultiViewNet(nn.Module):
    """Takes one step; `vmap` it for a batch. No parameter shape depends on the rig or grid."""

    directions: str  # "rays", "axis" or "none"
    channels: int
    frozen_stages: int
    fusion: str = ""  # empty for the mean over all views
    compact: bool = False  # selects COMPACT_STRIDE and CompactDecoder
    encoder: str = DEFAULT_ENCODER
    lifting: str = "pull"

    @property
    def stride(self) -> int:
        return COMPACT_STRIDE if self.compact else STRIDE

    @nn.compact
    def __call__(self, views: Views, grid: Grid) -> tuple[GroundMaps, ImageMaps]:
        encoder = Encoder(
            self.directions,
            self.channels,
            self.frozen_stages,
            self.stride,
            self.encoder,
            name="encoder",
        )
        is_large = (
            views.images[..., 0].size > MAX_CPU_BATCH_PIXELS and jax.default_backend() == "cpu"
        )
        features, image_maps = _encode_sequentially(encoder, views) if is_large else encoder(views)
        volumes, is_visible = get_component("lifting", self.lifting)(
            features,
            _scale_cameras(views, self.stride),
            grid,
            name="lift",
            is_averaged=not self.fusion,
        )
        if self.fusion:
            volume = get_component("fusion", self.fusion)(volumes, is_visible, name="fuse")
        else:
            volume = volumes.mean(0)
        if self.compact:
            bev = CompactDecoder(self.channels, name="decoder")(volume)
            make_head: Callable[..., nn.Module] = functools.partial(Conv, size=1, bias=0.0)
            embedding_features = nn.relu(
                make_channel_norm("LayerNorm_0")(
                    Conv(EMBEDDING_SIZE, 1, name="Conv_0")(volume.reshape(*bev.shape[:3], -1))
                )
            )
        else:
            bev = Decoder(self.channels, name="decoder")(volume)
            make_head, embedding_features = functools.partial(Head, self.channels), bev
        ground_maps = GroundMaps(
            make_head(1, bias=HEATMAP_BIAS, name="heatmap")(bev)[0, ..., 0],
            make_head(2, name="offset")(bev)[0],
            make_head(EMBEDDING_SIZE, name="identity")(embedding_features)[0],
        )
        return jax.tree.map(jnp.float32, (ground_maps, image_maps))


def decode_detections(maps: GroundMaps, grid: Grid, threshold: float) -> Detections:
    """Returns the heatmap peaks that reach `threshold`, in metres from the grid's corner."""
    logits, offsets, embeddings = map(np.asarray, maps)
    scores = expit(logits.astype(float))
    y, x = find_peaks(scores, threshold)
    peak_embeddings = embeddings[y, x]
    return Detections(
        grid.metres_from_cells(np.c_[x, y] + offsets[y, x]),
        scores[y, x],
        peak_embeddings / np.linalg.norm(peak_embeddings, axis=1, keepdims=True).clip(1e-6),
    )


def _scale_cameras(views: Views, stride: int) -> Camera:
    return jax.vmap(lambda camera: camera.rescale(jnp.full(2, 1 / stride)))(views.cameras)


def _encode_sequentially(
    encoder: Encoder, views: Views
) -> tuple[Float[Array, "views h w c"], ImageMaps]:
    """Computes `encoder(views)` one view at a time, rematerializing activations to save memory."""

    @functools.partial(
        nn.scan,
        variable_axes={"losses": 0},
        variable_broadcast="params",
        split_rngs={"params": False},
    )
    @functools.partial(nn.remat, prevent_cse=False)
    def encode(encoder: Encoder, carry: None, view: Views) -> tuple:
        return carry, encoder(view)

    _, outputs = encode(encoder, None, jax.tree.map(lambda x: x[:, None], views))
    return jax.tree.map(lambda x: x[:, 0], outputs)
