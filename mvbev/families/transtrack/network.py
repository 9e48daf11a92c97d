"""The TransTrack network: Deformable DETR, plus a previous frame and a tracking decoder."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, UInt8

from mvbev.families.transtrack.decoder import (
    Decoder,
    DecoderOutput,
    OrientationHeads,
    Orientations,
    Queries,
)
from mvbev.families.transtrack.queries import (
    LearnedQueries,
    Proposals,
    ProposedQueries,
    ProposedTracks,
)
from mvbev.geometry.cameras import make_pixel_grid, scale_pixels
from mvbev.models.attention import EncoderLayer, Memory, make_layer_norm, make_position_embedding
from mvbev.models.encoders import encode_images
from mvbev.models.layers import Conv

STRIDE = 8  # of the finest level; it doubles with each further level

Pyramid = list[Float[Array, "n _h _w d"]]

EMBEDDING_SIZE = 512


class Backbone(nn.Module):
    """Computes one frame's feature pyramid, which the next step reuses."""

    encoder: str
    depth: int
    frozen_stages: int
    width: int
    is_local: bool

    @nn.compact
    def __call__(self, images: UInt8[Array, "n h w 3"]) -> Pyramid:
        is_deep = self.depth == 50
        maps = encode_images(
            self.encoder or f"resnet{self.depth}",
            images,
            frozen_stages=self.frozen_stages,
            xla_gradient=True,
            stage_count=3 + is_deep,
        )
        sources = [(x, 1, 1) for x in maps[1:]]
        if is_deep:
            sources.append((sources[-1][0], 3, 2))
        pyramid = []
        for level, (x, size, stride) in enumerate(sources):
            x = Conv(
                self.width, size, stride, bias=0, xla_gradient=True, name=f"input_proj_{level}_0"
            )(x)
            name = f"input_proj_{level}_1"
            norm = make_layer_norm(name) if self.is_local else nn.GroupNorm(epsilon=1e-5, name=name)
            pyramid.append(norm(x.astype(jnp.float32)))
        return pyramid


class Encoder(nn.Module):
    layer_count: int
    head_count: int
    hidden_width: int
    is_local: bool

    @nn.compact
    def __call__(self, current: Pyramid, previous: Pyramid) -> Memory:
        batch_size, width = len(current[0]), current[0].shape[-1]
        level_sizes = tuple((x.shape[2], x.shape[1]) for x in current)
        image_size = STRIDE * level_sizes[0][0], STRIDE * level_sizes[0][1]
        concatenated = [
            jnp.concatenate(pair, -1).reshape(batch_size, -1, 2 * width)
            for pair in zip(current, previous, strict=True)
        ]
        # Initialized to pass the current frame through, like a single-frame detector.
        combine = nn.Dense(width, kernel_init=lambda _, shape, *__: jnp.eye(*shape), name="combine")
        memory = Memory(combine(jnp.concatenate(concatenated, 1)), level_sizes, image_size)

        level_embed = self.param(
            "level_embed", nn.initializers.normal(1), (len(level_sizes), width)
        )
        positions = level_embed.repeat(np.prod(level_sizes, 1), 0)
        if not self.is_local:
            positions += np.concatenate(
                [make_position_embedding(level, width, start=0.5) for level in level_sizes]
            )
        centres = [
            scale_pixels(make_pixel_grid(*level), np.divide(image_size, level)).reshape(-1, 2)
            for level in level_sizes
        ]
        for index in range(self.layer_count):
            layer = EncoderLayer(self.head_count, self.hidden_width, name=f"layers_{index}")
            memory = layer(memory, positions, jnp.concatenate(centres))
        return memory


class DetectionOutputs(NamedTuple):
    layers: list[DecoderOutput]
    proposals: Proposals | None
    orientations: list[Orientations]  # per layer; empty if `angle` is "none"
    embeddings: Float[Array, "n q d"]  # L2-normalized; d is 0 without re-ID


class IdentityDecoder(nn.Module):
    """The re-ID branch: decodes a shared learned query at each detection's box."""

    decoder: Decoder

    @nn.compact
    def __call__(self, detections: DecoderOutput, memory: Memory) -> Float[Array, "n q 512"]:
        query = self.param("query", nn.initializers.normal(0.1), detections.features.shape[-1:])
        features = jnp.broadcast_to(query, detections.features.shape)
        x = self.decoder(Queries(features, jax.lax.stop_gradient(detections.boxes)), memory)[
            -1
        ].features
        x = nn.Dense(EMBEDDING_SIZE, name="Dense_0")(x)
        return x * jax.lax.rsqrt((x**2).sum(-1, keepdims=True) + 1e-12)


class TransTrack(nn.Module):
    """With `queries` at 0, the network is two-stage and local.

    A local network uses no absolute position and no image-wide statistics, so it can train on small
    crops and run on large tiles.
    """

    resnet: int
    frozen_stages: int
    width: int
    feed_forward: int
    heads: int
    encoder_layers: int
    decoder_layers: int
    queries: int
    angle: str
    axis: bool
    reid: bool
    encoder: str = ""  # in place of the ResNet

    def setup(self) -> None:
        is_local = not self.queries
        layer_args = self.heads, self.feed_forward, is_local
        self.backbone = Backbone(
            self.encoder, self.resnet, self.frozen_stages, self.width, is_local
        )
        self.transformer = Encoder(self.encoder_layers, *layer_args, name="encoder")
        self.object_queries = ProposedQueries() if is_local else LearnedQueries(self.queries)
        self.track_queries = ProposedTracks()
        self.detection = Decoder(self.decoder_layers, *layer_args, refine_boxes=True)
        self.tracking = Decoder(self.decoder_layers, *layer_args, refine_boxes=False)
        self.orientation = OrientationHeads()
        self.identity = IdentityDecoder(
            Decoder(self.decoder_layers, *layer_args, refine_boxes=False)
        )

    def detect(self, current: Pyramid, previous: Pyramid) -> tuple[DetectionOutputs, Memory]:
        memory = self.transformer(current, previous)
        queries, proposals = self.object_queries(memory)
        layers = self.detection(queries, memory)
        orientations = [] if self.angle == "none" else [self.orientation(x) for x in layers]
        last_layer = layers[-1]
        embeddings = (
            self.identity(last_layer, memory) if self.reid else last_layer.features[..., :0]
        )
        return DetectionOutputs(layers, proposals, orientations, embeddings), memory

    def track(
        self, previous: DecoderOutput, current: DecoderOutput, memory: Memory
    ) -> tuple[list[DecoderOutput], Float[Array, "n q q+1"] | None]:
        """Decodes the `previous` queries in this frame. Also returns link logits, if two-stage."""
        if self.queries:
            features, _, boxes = jax.lax.stop_gradient(previous)
            return self.tracking(Queries(features, boxes), memory), None
        queries, logits = self.track_queries(previous, current)
        return self.tracking(queries, memory), logits
