"""Bilinear sampling: each sample is a weighted sum of four rows of the flattened map."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

CPU_SCATTER_CHUNK_SIZE = 64


def sum_bilinear_samples(
    maps: Float[Array, "maps h w c"],
    points: Float[Array, "maps points 2"],
    weights: Float[Array, "maps points"],
) -> Float[Array, "points c"]:
    """Samples each of `maps` at its (x, y) `points`, and returns the weighted sum over the maps.

    Cell centres are at integer coordinates, and a map is zero outside its bounds.
    """
    map_count, height, width, channels = maps.shape
    starts, sizes = (
        jnp.arange(map_count)[:, None] * height * width,
        jnp.array([(width, height)] * map_count),
    )
    return sum_table_samples(maps.reshape(-1, channels), starts, sizes, points, weights)


def sum_table_samples(
    table: Float[Array, "rows c"],
    starts: Int[Array, "maps #points"],
    sizes: Int[Array, "maps 2"],
    points: Float[Array, "maps points 2"],
    weights: Float[Array, "maps points"],
) -> Float[Array, "points c"]:
    """Like `sum_bilinear_samples`, for flattened maps of `sizes` at the `table` rows `starts`."""

    def compute_taps(start: Array, size: Array, point: Array, weight: Array) -> tuple[Array, Array]:
        floor = jnp.floor(point)
        right, down = jnp.array([0, 1, 0, 1]), jnp.array([0, 0, 1, 1])
        (x, y), (dx, dy) = floor.astype(int), point - floor
        x, y = x + right, y + down
        tap_weights = jnp.where(right, dx, 1 - dx) * jnp.where(down, dy, 1 - dy)
        is_inside = (x >= 0) & (x < size[0]) & (y >= 0) & (y < size[1])
        rows = jnp.where(is_inside, start + y * size[0] + x, len(table))
        return rows, jnp.where(is_inside, tap_weights * weight, 0)

    starts = jnp.broadcast_to(starts, weights.shape)
    return _sum_rows(
        table, *jax.vmap(jax.vmap(compute_taps, (0, None, 0, 0)))(starts, sizes, points, weights)
    )


@jax.custom_vjp
def _sum_rows(
    table: Float[Array, "rows c"],
    rows: Int[Array, "maps points 4"],
    weights: Float[Array, "maps points 4"],
) -> Float[Array, "points c"]:
    """Sums weighted `rows` of `table`. Scans over the maps, to store only the running sum."""

    def add_map(total: Array, taps: tuple[Array, Array]) -> tuple[Array, None]:
        rows, weights = taps
        corners = (table.at[rows[:, k]].get(mode="clip") * weights[:, k, None] for k in range(4))
        return total + sum(corners), None

    zeros = jnp.zeros((rows.shape[1], table.shape[1]), weights.dtype)
    # Unrolling lets an accelerator fuse all maps into one kernel, with no intermediate writes.
    unroll = jax.default_backend() != "cpu"
    return jax.lax.scan(add_map, zeros, (rows, weights), unroll=unroll)[0].astype(table.dtype)


def _sum_rows_backward(
    inputs: tuple[Array, Array, Array], gradient: Float[Array, "points c"]
) -> tuple[Array, None, Array]:
    """Scatters into one table. Autodiff would allocate and add one per map and corner."""
    table, rows, weights = inputs
    point_count = len(gradient)
    # A CPU materializes a scatter's updates before adding them, so a chunk must fit in its cache.
    chunk_size = (
        min(point_count, CPU_SCATTER_CHUNK_SIZE) if jax.default_backend() == "cpu" else point_count
    )

    def scatter_chunk(total: Array, start: Array | int, size: int) -> Array:
        indices, chunk_weights = (
            jax.lax.dynamic_slice_in_dim(x, start, size, 1) for x in (rows, weights)
        )
        updates = (
            chunk_weights[..., None] * jax.lax.dynamic_slice_in_dim(gradient, start, size)[:, None]
        )
        return total.at[indices].add(updates, mode="drop")

    chunk_count, remainder = divmod(point_count, chunk_size)
    zeros = jnp.zeros_like(table, weights.dtype)
    d_table = jax.lax.fori_loop(
        0, chunk_count, lambda i, total: scatter_chunk(total, i * chunk_size, chunk_size), zeros
    )
    d_weights = jax.lax.map(
        lambda indices: (table.at[indices].get(mode="clip") * gradient[:, None]).sum(
            -1, weights.dtype
        ),
        rows,
    )
    return (
        scatter_chunk(d_table, point_count - remainder, remainder).astype(table.dtype),
        None,
        d_weights,
    )


_sum_rows.defvjp(lambda *inputs: (_sum_rows(*inputs), inputs), _sum_rows_backward)
