"""Convolution, with custom forward and backward passes for the CPU.

On a CPU, XLA's backward pass transposes entire feature maps to compute the kernel gradient, and is
very slow inside a `scan`.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

from mvbev.models import winograd

PIXELS_PER_MATMUL = 1008  # so that their patches fit in the CPU cache
MIN_WINOGRAD_CHANNELS = 32  # with fewer, the additions cost what the multiplications save
MIN_WINOGRAD_MULTIPLICATIONS = 2**24  # per kernel tap; fewer do not repay the compile time
SIMD_LANE_COUNT = 16

LAYOUT = ("NHWC", "HWIO", "NHWC")


def convolve(
    x: Float[Array, "n h w c"],
    kernel: Float[Array, "k k c c2"],
    stride: int,
    xla_gradient: bool = False,
) -> Float[Array, "n h2 w2 c2"]:
    """Pads by half the kernel size, like PyTorch's ResNets. "SAME" differs at stride 2.

    `xla_gradient` selects XLA's kernel gradient, which is faster on a batch of small maps.
    """
    if jax.default_backend() == "cpu":
        return _primitive.bind(x, kernel, stride=stride, xla_gradient=xla_gradient)
    return _convolve_xla(x, kernel, stride)


def _convolve_xla(x: Array, kernel: Array, stride: int) -> Array:
    padding = [(len(kernel) // 2,) * 2] * 2
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, None, LAYOUT)


def _suits_winograd(x: Array, kernel: Array, stride: int) -> bool:
    return (
        (len(kernel), stride) == (3, 1)
        and min(kernel.shape[2:]) >= MIN_WINOGRAD_CHANNELS
        and x.size * kernel.shape[-1] >= MIN_WINOGRAD_MULTIPLICATIONS
    )


def _run_forward(x: Array, kernel: Array, stride: int, xla_gradient: bool = False) -> Array:
    if _suits_winograd(x, kernel, stride):
        return winograd.convolve(x, kernel)
    channels = kernel.shape[-1]
    # XLA is up to three times slower if the channels do not fill its SIMD vectors.
    kernel = jnp.pad(
        kernel, [(0, 0)] * 3 + [(0, -channels % SIMD_LANE_COUNT * (channels > SIMD_LANE_COUNT))]
    )
    return _convolve_xla(x, kernel, stride)[..., :channels]


def _run_backward(
    stride: int,
    xla_gradient: bool,
    inputs: tuple[Array, Array],
    gradient: Float[Array, "n h2 w2 c2"],
) -> tuple[Array, Array]:
    x, kernel = inputs
    if _suits_winograd(x, kernel, stride):
        return winograd.compute_gradients(x, kernel, gradient)
    dilation = [(0, (length - 1) % stride, stride - 1) for length in x.shape[1:3]]
    dilated = jax.lax.pad(
        gradient, jnp.zeros((), gradient.dtype), [(0, 0, 0), *dilation, (0, 0, 0)]
    )
    d_x = _run_forward(dilated, kernel[::-1, ::-1].swapaxes(2, 3), 1)
    if xla_gradient:
        transposed = jax.linear_transpose(lambda k: _convolve_xla(x, k, stride), kernel)
        return d_x, transposed(gradient)[0]
    return d_x, _compute_kernel_gradient(x, kernel, stride, gradient)


def _compute_kernel_gradient(x: Array, kernel: Array, stride: int, gradient: Array) -> Array:
    size, padding = len(kernel), len(kernel) // 2
    padded = jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    (_, height, width, channels), flat_gradient = (
        padded.shape,
        gradient.reshape(-1, gradient.shape[-1]),
    )

    chunk_count = math.ceil(len(flat_gradient) / PIXELS_PER_MATMUL)
    chunk_size = math.ceil(len(flat_gradient) / chunk_count)

    def slice_patch_row(start: Array) -> Float[Array, "k c"]:
        return jax.lax.dynamic_slice_in_dim(padded.reshape(-1, channels), start, size)

    def accumulate_chunk(index: Array, total: Array) -> Array:
        pixels = index * chunk_size + jnp.arange(chunk_size)
        image, row, column = jnp.unravel_index(pixels[:, None], gradient.shape[:3])
        starts = (image * height + row * stride + jnp.arange(size)) * width + column * stride
        patches = jax.vmap(slice_patch_row)(starts.ravel()).reshape(len(pixels), -1)
        return total + flat_gradient.at[pixels].get(mode="fill", fill_value=0).T @ patches

    zeros = jnp.zeros((flat_gradient.shape[1], size * size * channels), kernel.dtype)
    return jax.lax.fori_loop(0, chunk_count, accumulate_chunk, zeros).T.reshape(kernel.shape)


_convolve_cpu = jax.custom_vjp(_run_forward, nondiff_argnums=(2, 3))
_convolve_cpu.defvjp(lambda x, k, stride, _: (_run_forward(x, k, stride), (x, k)), _run_backward)


def _run_jvp(primals: tuple, tangents: tuple, **options: Any) -> tuple[Array, Array]:
    tangents = tuple(map(ad.instantiate_zeros, tangents))
    return jax.jvp(functools.partial(_convolve_cpu, **options), tuple(primals), tangents)


def _run_batched(inputs: tuple, axes: tuple, **options: Any) -> tuple[Array, int]:
    """Merges the mapped axis into n, or each example would get its own kernel gradient."""
    if axes[1] is not None:
        return jax.vmap(functools.partial(_convolve_cpu, **options), axes)(*inputs), 0
    x = jnp.moveaxis(inputs[0], axes[0], 0)
    y = convolve(jax.lax.collapse(x, 0, 2), inputs[1], **options)
    return y.reshape(*x.shape[:2], *y.shape[1:]), 0


def _infer_output(x: Any, kernel: Any, stride: int, xla_gradient: bool) -> Any:
    height, width = ((length - kernel.shape[0] % 2) // stride + 1 for length in x.shape[1:3])
    return x.update(shape=(x.shape[0], height, width, kernel.shape[-1]), weak_type=False)


# A primitive, because `custom_vmap` has no gradient and `custom_vjp` no batching rule.
_primitive = Primitive("convolve")
_primitive.def_impl(_run_forward)
_primitive.def_abstract_eval(_infer_output)
mlir.register_lowering(_primitive, mlir.lower_fun(_run_forward, multiple_results=False))
ad.primitive_jvps[_primitive] = _run_jvp
batching.primitive_batchers[_primitive] = _run_batched
