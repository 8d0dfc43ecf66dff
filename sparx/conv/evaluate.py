"""How each of the primitive's three results is worked out on one platform."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax.typing import PrecisionLike

from sparx.conv import care, channels, cost, deployed, direct, fourier, spectral
from sparx.conv.routes import Method, routes
from sparx.platforms import Platform

Pads = tuple[int, int]


class Plan(NamedTuple):
    """What is known about a convolution at trace time."""

    taps: int
    lead: int
    """How many zero steps precede `x`: `taps - 1`, or 0 when `x` starts with its own history."""
    method: Method
    modes: tuple[bool, ...]
    """Whether it is deployed: one answer, or both if a traced sigma decides."""
    precision: PrecisionLike
    """What the user asked for, if anything."""
    forms: Platform | None
    """Those of this platform, in place of the one that it is lowered for."""
    per_channel: bool = False
    """Whether `w` is `[taps, 1, channels]`, a filter on each channel by itself."""

    @property
    def compact(self) -> bool:
        """Whether `w` is `[1, in, out]`, each synapse's weight at its own lag."""
        return self.modes == (True,) and not self.per_channel


@dataclass(frozen=True)
class Evaluation:
    plan: Plan
    wanted: str
    platform: Platform
    devices: int
    kernels: bool
    """Whether routes are chosen on the device, by the kernels of `pallas`, with no branch."""

    def __call__(self, a: jax.Array, b: jax.Array, lag: jax.Array, mode: jax.Array) -> jax.Array:
        """`mode` is an index into the plan's `modes`."""
        if self.plan.per_channel:
            return self._per_channel(a, b, mode)
        options = [self._routes(a, b, each) for each in self.plan.modes]
        methods = list(dict.fromkeys(name for names in options for name in names))

        def choose(names: tuple[str, ...]) -> jax.Array:
            fast, careful = (jnp.int32(methods.index(name)) for name in (names[0], names[-1]))
            if names[0] == names[-1]:
                return fast
            # Here, and not in the layer, so that tangents and cotangents are checked as inputs are.
            if names[0] == "spectral":
                safe = care.is_tame(a) & (care.is_tame(b) if self.wanted == "w" else True)
            else:
                safe = jnp.isfinite(a.sum() + b.sum())
            return jnp.where(safe, fast, careful)

        if len(methods) == 1:
            return self._by(methods[0], a, b, lag)
        chosen = jnp.stack([*map(choose, options)])[mode]
        branches = [functools.partial(self._by, method, a, b, lag) for method in methods]
        if not self.kernels:
            return jax.lax.switch(chosen, branches)
        # The first route is the usual one, and always runs.
        rare = (branch(chosen == n) for n, branch in enumerate(branches) if n)
        return jax.lax.select_n(chosen, branches[0](), *rare)

    def _per_channel(self, a: jax.Array, b: jax.Array, mode: jax.Array) -> jax.Array:
        plan, cpu = self.plan, self.platform == "cpu" and self.devices == 1
        if self.wanted == "w":
            return channels.overlap(a, b, plan.lead, cpu)
        if self.wanted == "x":
            return channels.slide(
                a, b, (plan.taps - 1 - plan.lead, plan.taps - 1), True, cpu, False
            )
        forward = functools.partial(channels.slide, a, b, (plan.lead, 0), False, cpu)
        if not cpu:
            return forward(sparse=True in plan.modes)
        return jax.lax.switch(mode, [functools.partial(forward, each) for each in plan.modes])

    def _routes(self, a: jax.Array, b: jax.Array, is_deployed: bool) -> tuple[str, ...]:
        plan, history = self.plan, self.plan.taps - 1 - self.plan.lead
        steps = len(a) - history * (self.wanted != "x")
        inputs = b.shape[1] if self.wanted == "x" else a.shape[2]
        shape = cost.Shape(steps, a.shape[1], inputs, b.shape[2], min(plan.taps, steps + history))
        names = routes(shape, plan.method, is_deployed, self.platform)
        if self.wanted == "y" or not is_deployed:
            return names
        # Otherwise its gradients are those of a direct convolution with one tap a synapse.
        alone = (self.platform, self.devices) == ("cpu", 1)
        return ("deployed" if alone and cost.gathers_gradient(shape, self.wanted) else "direct",)

    def _by(
        self, method: str, a: jax.Array, b: jax.Array, lag: jax.Array, needed: Any = None
    ) -> jax.Array:
        """With `needed`, by a kernel whose result is undefined unless that is true."""
        plan, history = self.plan, self.plan.taps - 1 - self.plan.lead
        if method == "deployed" and (self.platform == "cpu" or self.kernels):
            return self._deployed(a, b, lag, needed)

        # Lags past the start of the input read only zeros.
        reach = min(plan.taps, len(a)) if plan.lead else plan.taps
        lead = min(plan.lead, reach - 1)
        at_lag = jax.lax.broadcasted_iota(lag.dtype, (reach, 1, 1), 0) == lag[None]
        slide, overlap = (functools.partial(f, method) for f in (self._slide, self._overlap))
        if needed is not None:
            slide, overlap = self._kernel("slide", needed), self._kernel("overlap", needed)
        if self.wanted == "w":
            taps = overlap(a, b, lead)
            if plan.compact:
                return jnp.where(at_lag, taps, 0).sum(0, keepdims=True)
            return jnp.pad(taps, ((0, plan.taps - reach), (0, 0), (0, 0)))
        taps = jnp.where(at_lag, b, 0) if plan.compact else b[:reach]
        if self.wanted == "x":
            return slide(a, taps, (history, reach - 1), True)
        if method == "deployed":
            plain = functools.partial(self._slide, "direct", pads=(lead, 0), backward=False)
            return deployed.as_convolution(plain, a, taps, at_lag)
        return slide(a, taps, (lead, 0), False)

    def _deployed(self, a: jax.Array, b: jax.Array, lag: jax.Array, needed: Any) -> jax.Array:
        """With one multiplication for each synapse and step."""
        plan, last = self.plan, self.plan.taps - 1
        if self.wanted == "w":
            w = deployed.coincidences(a, b, last - lag, plan.lead)[None]
            lags = jax.lax.broadcasted_iota(lag.dtype, (plan.taps, 1, 1), 0)
            return w if plan.compact else jnp.where(lags == lag[None], w, 0)
        weight = b[0] if plan.compact else jnp.take_along_axis(b, lag[None], 0, mode="clip")[0]
        history = last - plan.lead
        if self.wanted == "x":
            return deployed.deliver(a, weight.T, lag.T, history, len(a) + history, trail=last)
        deliver = deployed.deliver
        if self.kernels:
            deliver = self._kernel("deliver", True if needed is None else needed)
        steps = len(a) - history
        return self._each_device(lambda x: deliver(x, weight, last - lag, plan.lead, steps), a)

    def _kernel(self, name: str, needed: Any) -> Any:
        from sparx.conv import pallas  # which takes a second, and only a GPU needs

        return functools.partial(getattr(pallas, name), needed, interpret=bool(self.plan.forms))

    @property
    def _precision(self) -> PrecisionLike:
        """Left alone, an accelerator would round the operands to TF32 or bfloat16."""
        return self.plan.precision or (
            None if self.platform == "cpu" else jax.lax.Precision.HIGHEST
        )

    def _slide(
        self, method: str, x: jax.Array, taps: jax.Array, pads: Pads, backward: bool
    ) -> jax.Array:
        if method == "direct":
            slide = direct.slide if self.platform == "cpu" else direct.plain_slide
            return self._each_device(lambda x: slide(x, taps, pads, backward, self._precision), x)
        transform = spectral.slide if self.platform == "cpu" else fourier.slide
        y = self._each_device(lambda x: transform(x, taps, pads, backward), x)
        if self.plan.method != "auto":
            return y
        return care.reached_steps(y, x, taps, pads, backward, branches=self.platform == "cpu")

    def _overlap(self, method: str, x: jax.Array, y: jax.Array, lead: int) -> jax.Array:
        def whole(x: jax.Array, y: jax.Array) -> jax.Array:
            if self.platform == "cpu":
                on_cpu = functools.partial(direct.overlap, precision=self._precision)
                return (on_cpu if method == "direct" else spectral.overlap)(x, y, lead)
            if method == "spectral":
                return fourier.overlap(x, y, lead)
            plain = functools.partial(direct.plain_slide, precision=self._precision)
            return direct.overlap_of(plain, x, y, lead)

        def transformed(x: jax.Array, y: jax.Array) -> jax.Array:
            if self.devices == 1:
                return whole(x, y)
            return jax.vmap(whole, 1)(self._by_device(x), self._by_device(y)).sum(0)

        if method == "direct":
            return whole(x, y)
        taps = transformed(x, y)
        if self.plan.method != "auto":
            return taps
        met, whole_steps = care.meetings(x, y, lead, loops=self.platform == "cpu")
        if self.kernels:
            counts = self._kernel("overlap", ~whole_steps)(x, y, lead, count=True)
            return jnp.where(jnp.where(whole_steps, met, counts > 0), taps, 0)

        def by_synapse(taps: jax.Array) -> jax.Array:
            # The transform itself counts the meetings, far closer than to a half.
            counts = transformed(*((each != 0).astype(jnp.float32) for each in (x, y)))
            return jnp.where(counts > 0.5, taps, 0)

        return jax.lax.cond(whole_steps, lambda taps: jnp.where(met, taps, 0), by_synapse, taps)

    def _each_device(self, function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
        """Apply `function` to each device's share of the batch, so that its tiling stays local."""
        if self.devices == 1:
            return function(x)
        y = jax.vmap(function, 1, 1)(self._by_device(x))
        return y.reshape(len(y), x.shape[1], -1)

    def _by_device(self, x: jax.Array) -> jax.Array:
        return x.reshape(len(x), self.devices, -1, x.shape[2])
