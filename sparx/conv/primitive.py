"""The causal convolution as one JAX primitive.

The sum `y[t] . (x[t - k] @ w[k])` over all steps and lags is linear in each of `x`, `w` and `y`.
The convolution is its derivative in `y`, and the two gradients are its derivatives in `x` and `w`.
So one primitive that is told which of the three is wanted is closed under differentiation, in
both modes and to any order. Autodiff never sees how it is evaluated, which leaves each of the
three free to loop, branch and choose its own layout, and saves nothing but the operands.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax.typing import PrecisionLike
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from sparx.conv import care, deployed, direct, spectral

_OPERANDS = {"y": ("x", "w"), "x": ("y", "w"), "w": ("x", "y")}


class Plan(NamedTuple):
    """What is known about a convolution at trace time."""

    taps: int
    lead: int
    """How many zero steps precede `x`: `taps - 1`, or 0 when `x` starts with its own history."""
    routes: tuple[str, ...]
    """The methods that the traced `route` chooses among."""
    precision: PrecisionLike
    compact: bool
    """Whether `w` is `[1, in, out]`, each synapse's weight at its own lag."""
    careful: bool
    """Whether the transform is used with `care`, which needs the direct route to fall back on."""


def convolve(x: jax.Array, w: jax.Array, lag: jax.Array, route: jax.Array, plan: Plan) -> jax.Array:
    """`y[t] = sum_k x[t - k] @ w[k]`. The deployed route reads only each synapse's `lag`."""
    if any(axis for operand in (x, w) for axis in jax.typeof(operand).sharding.spec):
        # Explicitly sharded types: let the compiler place the inside, and state the result.
        sharding = jax.typeof(x).sharding
        spec = jax.P(None, sharding.spec[1], None)
        inside = functools.partial(_bind, plan=plan)
        return jax.sharding.auto_axes(inside, out_sharding=sharding.update(spec=spec))(
            x, w, lag, route
        )
    return _bind(x, w, lag, route, plan)


def _bind(x: jax.Array, w: jax.Array, lag: jax.Array, route: jax.Array, plan: Plan) -> jax.Array:
    # Under shard_map, adding these zeros marks both operands as varying over the same devices.
    x, w = x + jnp.zeros_like(w, shape=()), w + jnp.zeros_like(x, shape=())
    return _primitive.bind(x, w, lag, route, wanted="y", plan=plan)


def _shape(a: Any, b: Any, lag: Any, route: Any, *, wanted: str, plan: Plan) -> Any:
    history = plan.taps - 1 - plan.lead
    shape = {
        "y": (a.shape[0] - history, a.shape[1], b.shape[2]),
        "x": (a.shape[0] + history, a.shape[1], b.shape[1]),
        "w": (1 if plan.compact else plan.taps, a.shape[2], b.shape[2]),
    }[wanted]
    return a.update(shape=shape, weak_type=False)


def _evaluate(
    a: jax.Array,
    b: jax.Array,
    lag: jax.Array,
    route: jax.Array,
    *,
    wanted: str,
    plan: Plan,
    devices: int = 1,
) -> jax.Array:
    # The deployed layer's gradients are those of a direct convolution with one tap a synapse.
    routes = [m if wanted == "y" or m != "deployed" else "direct" for m in plan.routes]
    methods = list(dict.fromkeys(routes))
    chosen = jnp.array([methods.index(method) for method in routes])[route]
    if plan.careful:
        # Here, and not in the layer, so that tangents and cotangents are checked as inputs are.
        tame = care.is_tame(a) & (care.is_tame(b) if wanted == "w" else True)
        wild = (chosen == methods.index("spectral")) & ~tame
        chosen = jnp.where(wild, methods.index("direct"), chosen)

    def by(method: str) -> jax.Array:
        evaluate = {"y": _outputs, "x": _inputs, "w": _weights}[wanted]
        if not plan.compact or method == "deployed":
            return evaluate(method, a, b, lag, plan, devices)
        at_lag = jax.lax.broadcasted_iota(lag.dtype, (plan.taps, 1, 1), 0) == lag[None]
        if wanted == "w":
            taps = evaluate(method, a, b, lag, plan, devices)
            return jnp.where(at_lag, taps, 0).sum(0, keepdims=True)
        return evaluate(method, a, jnp.where(at_lag, b, 0), lag, plan, devices)

    branches = [functools.partial(by, method) for method in methods]
    return jax.lax.switch(chosen, branches)


def _reach(plan: Plan, steps: int) -> int:
    """How many lags matter. Those past the start of the input read only zeros."""
    return min(plan.taps, steps) if plan.lead else plan.taps


def _outputs(
    method: str, x: jax.Array, w: jax.Array, lag: jax.Array, plan: Plan, devices: int
) -> jax.Array:
    if method == "deployed":
        weight = w[0] if plan.compact else jnp.take_along_axis(w, lag[None], 0, mode="clip")[0]
        steps = len(x) + plan.lead - plan.taps + 1
        start = plan.taps - 1 - lag
        return _each_device(
            lambda x: deployed.deliver(x, weight, start, plan.lead, steps), x, devices
        )
    reach = _reach(plan, len(x))
    pads = (min(plan.lead, reach - 1), 0)
    return _slide(method, x, w[:reach], pads, False, plan, devices)


def _inputs(
    method: str, y: jax.Array, w: jax.Array, lag: jax.Array, plan: Plan, devices: int
) -> jax.Array:
    reach = _reach(plan, len(y))
    pads = (plan.taps - 1 - plan.lead, reach - 1)
    return _slide(method, y, w[:reach], pads, True, plan, devices)


def _weights(
    method: str, x: jax.Array, y: jax.Array, lag: jax.Array, plan: Plan, devices: int
) -> jax.Array:
    reach = _reach(plan, len(x))
    lead = min(plan.lead, reach - 1)

    def transformed(x: jax.Array, y: jax.Array) -> jax.Array:
        if devices == 1:
            return spectral.overlap(x, y, lead)
        overlap = jax.vmap(functools.partial(spectral.overlap, lead=lead), 1)
        return overlap(_by_device(x, devices), _by_device(y, devices)).sum(0)

    if method == "direct":
        taps = direct.overlap(x, y, lead, plan.precision)
    else:
        taps = care.reached_lags(transformed, x, y, lead) if plan.careful else transformed(x, y)
    return jnp.pad(taps, ((0, plan.taps - reach), (0, 0), (0, 0)))


def _slide(
    method: str,
    x: jax.Array,
    taps: jax.Array,
    pads: tuple[int, int],
    backward: bool,
    plan: Plan,
    devices: int,
) -> jax.Array:
    if method == "spectral":
        y = _each_device(lambda x: spectral.slide(x, taps, pads, backward), x, devices)
        return care.reached_steps(y, x, taps, pads, backward) if plan.careful else y
    return _each_device(lambda x: direct.slide(x, taps, pads, backward, plan.precision), x, devices)


def _each_device(function: Any, x: jax.Array, devices: int) -> jax.Array:
    """Apply `function` to each device's share of the batch, so that its tiling stays local."""
    if devices == 1:
        return function(x)
    y = jax.vmap(function, 1, 1)(_by_device(x, devices))
    return y.reshape(len(y), x.shape[1], -1)


def _by_device(x: jax.Array, devices: int) -> jax.Array:
    return x.reshape(len(x), devices, -1, x.shape[2])


def _lower(context: Any, *operands: Any, **params: Any) -> Any:
    devices = getattr(context.module_context.axis_context, "num_devices", 1)
    shares = devices if context.avals_in[0].shape[1] % devices == 0 else 1
    evaluate = functools.partial(_evaluate, devices=shares, **params)
    return mlir.lower_fun(evaluate, multiple_results=False)(context, *operands)


def _transpose(
    cotangent: Any, a: Any, b: Any, lag: Any, route: Any, *, wanted: str, plan: Plan
) -> list[Any]:
    known = dict(zip(_OPERANDS[wanted], (a, b), strict=True))
    missing = next(role for role, value in known.items() if ad.is_undefined_primal(value))
    known[wanted] = ad.instantiate_zeros(cotangent)
    operands = (known[role] for role in _OPERANDS[missing])
    result = _primitive.bind(*operands, lag, route, wanted=missing, plan=plan)
    return [result if role == missing else None for role in _OPERANDS[wanted]] + [None, None]


def _batch(operands: Any, axes: Any, *, wanted: str, plan: Plan) -> tuple[jax.Array, int]:
    bind = functools.partial(_primitive.bind, wanted=wanted, plan=plan)
    a, b, lag, route = (
        value if axis is None else jnp.moveaxis(value, axis, 0)
        for value, axis in zip(operands, axes, strict=True)
    )
    if wanted != "w" and all(axis is None for axis in axes[1:]):  # the mapped axis is more batch
        size, steps, batch, _ = a.shape
        merged = bind(a.swapaxes(0, 1).reshape(steps, size * batch, -1), b, lag, route)
        return merged.reshape(len(merged), size, batch, -1), 1
    whole = (a, b, lag, route)
    mapped = {n: whole[n] for n, axis in enumerate(axes) if axis is not None}
    return jax.lax.map(lambda one: bind(*(one.get(n, v) for n, v in enumerate(whole))), mapped), 0


_primitive = Primitive("causal_convolution")
_primitive.def_abstract_eval(_shape)
_primitive.def_impl(jax.jit(_evaluate, static_argnames=("wanted", "plan")))
mlir.register_lowering(_primitive, _lower)
ad.defjvp(
    _primitive,
    lambda tangent, a, b, *rest, **params: _primitive.bind(tangent, b, *rest, **params),
    lambda tangent, a, b, *rest, **params: _primitive.bind(a, tangent, *rest, **params),
    None,
    None,
)
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
