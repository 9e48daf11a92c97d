"""DEFT's motion model (Chaabane et al.): an LSTM that forecasts a track's next boxes."""

import jax.numpy as jnp
import optax
from flax import linen as nn
from jaxtyping import Array, Float

from mvbev.geometry.boxes import get_centres, make_boxes
from mvbev.models.layers import MLP
from mvbev.models.losses import compute_masked_mean

HISTORY_LENGTH, FORECAST_LENGTH = 11, 5
INPUT_SCALE_PX = 16  # normalizes the motion per step to about 1

# Newest first, and padded with NaN. An entry is a box, a step index and a time.
Histories = Float[Array, "tracks 11 6"]


class MotionLSTM(nn.Module):
    bidirectional: bool

    @nn.compact
    def __call__(self, histories: Histories) -> Float[Array, "tracks 5 4"]:
        centres, sizes = get_centres(histories[..., :4]), histories[..., 2:4]
        boxes = jnp.concatenate([centres - centres[:, :1], sizes], -1) / INPUT_SCALE_PX
        differences, intervals = (
            -jnp.diff(x, axis=1, append=jnp.nan) for x in (boxes, histories[..., 4:])
        )
        per_step, velocity = (
            differences / intervals[..., :1],
            differences[..., :2] / intervals[..., 1:],
        )
        aspect = jnp.log(sizes[..., :1] / sizes[..., 1:])
        inputs = jnp.nan_to_num(jnp.concatenate([boxes / 4, aspect, per_step, velocity / 2], -1))

        lengths, states = jnp.isfinite(histories[..., 0]).sum(1), []
        for index in range(1 + self.bidirectional):
            lstm = nn.RNN(
                nn.OptimizedLSTMCell(128, name=f"OptimizedLSTMCell_{index}"),
                reverse=index == 0,
                return_carry=True,
            )
            (_, state), _ = lstm(inputs, seq_lengths=lengths)
            states.append(state)
        step_deltas = MLP((64,), FORECAST_LENGTH * 4, name="Perceptron_0")(
            jnp.concatenate(states, -1)
        ).reshape(-1, FORECAST_LENGTH, 4)
        deltas = step_deltas.cumsum(1) * INPUT_SCALE_PX
        return make_boxes(
            centres[:, :1] + deltas[..., :2], (sizes[:, :1] + deltas[..., 2:]).clip(1)
        )


class MotionLoss(nn.Module):
    network: MotionLSTM

    def __call__(
        self, histories: Histories, futures: Float[Array, "tracks 5 4"]
    ) -> dict[str, Float[Array, ""]]:
        """Returns the smooth L1 loss in pixels. `futures` is NaN where the track has no box."""
        errors = optax.huber_loss(self.network(histories), jnp.nan_to_num(futures)).sum(-1)
        return {"loss": compute_masked_mean(errors, jnp.isfinite(futures[..., 0]))}
