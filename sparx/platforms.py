"""Schedules for the platform that a computation is lowered for.

XLA's CPU backend is fastest in loops over pieces that fit the cache. On an accelerator each turn of
a loop costs several kernel launches, so there everything is done at once.
"""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import jax

Platform = Literal["cpu", "cuda", "other"]

forms_of = jax.make_user_context(None)
"""`with forms_of("cuda"):` runs that platform's forms wherever the code runs, to test them."""


@functools.cache
def _has_triton() -> bool:
    """jax 0.12 has no Triton backend for Pallas."""
    return any(Path(jax.__file__).parent.glob("experimental/pallas/triton*"))


def kernels_take(x: Any) -> bool:
    """A kernel needs a whole array of a known size, and Triton a GPU from Ampere on."""
    return (
        _has_triton()
        and all(isinstance(size, int) and size for size in x.shape)
        and not (any(x.sharding.spec) or x.sharding.mesh.manual_axes)
        and not re.match(r"[0-7]\.", str(getattr(jax.devices()[0], "compute_capability", "")))
    )


def _only_on(platform: Platform, function: Callable[..., Any], *operands: Any) -> Any:
    """`function(whether this is that platform, *operands)`. Both are traced, and one compiled."""
    if forms_of.value:
        return function(forms_of.value == platform, *operands)
    forms: dict[bool, Any] = {here: functools.partial(function, here) for here in (True, False)}
    # Under `vjp` both save their residuals, so the accelerator's recomputes what it needs.
    forms[platform != "cpu"] = jax.checkpoint(forms[platform != "cpu"])
    branches = {platform: forms[True], "default": forms[False]}
    choose = functools.partial(jax.lax.platform_dependent, **branches)
    return jax.jit(choose, inline=True)(*operands)  # run eagerly, it would ignore where they are


looped_on_cpu = functools.partial(_only_on, "cpu")
fused_on_gpu = functools.partial(_only_on, "cuda")
