"""The causal convolution as one JAX primitive.

The sum `y[t] . (x[t - k] @ w[k])` over all steps and lags is linear in each of `x`, `w` and `y`.
The convolution is its derivative in `y`, and the two gradients are its derivatives in `x` and `w`.
So one primitive that is told which of the three is wanted is closed under differentiation, in
both modes and to any order. Autodiff never sees how it is evaluated, which leaves each of the
three free to loop, branch and choose its own layout, and saves nothing but the operands.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from sparx.conv.evaluate import Evaluation, Plan
from sparx.platforms import Platform, kernels_take

_OPERANDS = {"y": ("x", "w"), "x": ("y", "w"), "w": ("x", "y")}


def convolve(x: jax.Array, w: jax.Array, lag: jax.Array, mode: jax.Array, plan: Plan) -> jax.Array:
    """`y[t] = sum_k x[t - k] @ w[k]`. The deployed route reads only each synapse's `lag`."""
    if any(axis for operand in (x, w) for axis in jax.typeof(operand).sharding.spec):
        # Explicitly sharded types: let the compiler place the inside, and state the result.
        sharding = jax.typeof(x).sharding
        spec = jax.P(None, sharding.spec[1], None)
        inside = functools.partial(_bind, plan=plan)
        return jax.sharding.auto_axes(inside, out_sharding=sharding.update(spec=spec))(
            x, w, lag, mode
        )
    return _bind(x, w, lag, mode, plan)


def _bind(x: jax.Array, w: jax.Array, lag: jax.Array, mode: jax.Array, plan: Plan) -> jax.Array:
    # Under shard_map, adding these zeros marks both operands as varying over the same devices.
    x, w = x + jnp.zeros_like(w, shape=()), w + jnp.zeros_like(x, shape=())
    return _primitive.bind(x, w, lag, mode, wanted="y", plan=plan)


def _shape(a: Any, b: Any, lag: Any, mode: Any, *, wanted: str, plan: Plan) -> Any:
    history, alone = plan.taps - 1 - plan.lead, plan.per_channel
    shape = {
        "y": (a.shape[0] - history, a.shape[1], b.shape[2]),
        "x": (a.shape[0] + history, a.shape[1], b.shape[2 if alone else 1]),
        "w": (1 if plan.compact else plan.taps, 1 if alone else a.shape[2], b.shape[2]),
    }[wanted]
    return a.update(shape=shape, weak_type=False)


def _lower(platform: Platform, context: Any, *operands: Any, wanted: str, plan: Plan) -> Any:
    devices = getattr(context.module_context.axis_context, "num_devices", 1)
    shares = devices if context.avals_in[0].shape[1] % devices == 0 else 1
    platform, first = plan.forms or platform, context.avals_in[0]
    kernels = (
        (platform, devices) == ("cuda", 1)
        and kernels_take(first)
        and first.dtype != jnp.float64
        and not context.module_context.lowering_parameters.for_export
    )
    evaluate = Evaluation(plan, wanted, platform, shares, kernels)
    return mlir.lower_fun(evaluate, multiple_results=False)(context, *operands)


@functools.partial(jax.jit, static_argnames=("wanted", "plan"))
def _compiled(*operands: jax.Array, wanted: str, plan: Plan) -> jax.Array:
    return _primitive.bind(*operands, wanted=wanted, plan=plan)


def _eagerly(*operands: jax.Array, **params: Any) -> jax.Array:
    with jax.disable_jit(False):
        return _compiled(*operands, **params)


def _transpose(
    cotangent: Any, a: Any, b: Any, lag: Any, mode: Any, *, wanted: str, plan: Plan
) -> list[Any]:
    known = dict(zip(_OPERANDS[wanted], (a, b), strict=True))
    missing = next(role for role, value in known.items() if ad.is_undefined_primal(value))
    known[wanted] = ad.instantiate_zeros(cotangent)
    operands = (known[role] for role in _OPERANDS[missing])
    result = _primitive.bind(*operands, lag, mode, wanted=missing, plan=plan)
    return [result if role == missing else None for role in _OPERANDS[wanted]] + [None, None]


def _batch(operands: Any, axes: Any, *, wanted: str, plan: Plan) -> tuple[jax.Array, int]:
    bind = functools.partial(_primitive.bind, wanted=wanted, plan=plan)
    a, b, lag, mode = (
        value if axis is None else jnp.moveaxis(value, axis, 0)
        for value, axis in zip(operands, axes, strict=True)
    )
    if wanted != "w" and all(axis is None for axis in axes[1:]):  # the mapped axis is more batch
        size, steps, batch, _ = a.shape
        merged = bind(a.swapaxes(0, 1).reshape(steps, size * batch, -1), b, lag, mode)
        return merged.reshape(len(merged), size, batch, -1), 1
    whole = (a, b, lag, mode)
    mapped = {n: whole[n] for n, axis in enumerate(axes) if axis is not None}
    return jax.lax.map(lambda one: bind(*(one.get(n, v) for n, v in enumerate(whole))), mapped), 0


_primitive = Primitive("causal_convolution")
_primitive.def_abstract_eval(_shape)
_primitive.def_impl(_eagerly)
mlir.register_lowering(_primitive, functools.partial(_lower, "other"))
mlir.register_lowering(_primitive, functools.partial(_lower, "cpu"), "cpu")
mlir.register_lowering(_primitive, functools.partial(_lower, "cuda"), "cuda")
ad.defjvp(
    _primitive,
    lambda tangent, a, b, *rest, **params: _primitive.bind(tangent, b, *rest, **params),
    lambda tangent, a, b, *rest, **params: _primitive.bind(a, tangent, *rest, **params),
    None,
    None,
)
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
