"""Which way a convolution is evaluated, from its shapes and its platform."""

from typing import Literal, get_args

from sparx.conv import cost
from sparx.platforms import Platform

Method = Literal["auto", "direct", "spectral"]
METHODS = get_args(Method)

GPU_TAPS = 8
GPU_ROWS = 64
"""With fewer lags, or fewer steps in all, a transform should cost a GPU more than it saves."""


def routes(
    shape: cost.Shape, method: Method, deployed: bool, platform: Platform
) -> tuple[str, ...]:
    """The fastest route, followed by a careful one if some operands must not take the fastest."""
    careful = "deployed" if deployed else "direct"
    if method == "spectral" and not deployed:
        return ("spectral",)
    if method != "auto" or platform == "other":
        return (careful,)
    if platform == "cuda":
        faster = shape.taps >= GPU_TAPS and shape.steps * shape.batch >= GPU_ROWS
    elif deployed:
        # With two or three lags, a dense product beats one multiplication a synapse.
        dense = cost.direct(shape) + cost.CALL / 2 < cost.gathered(shape)
        return ("direct", careful) if dense else (careful,)
    else:
        faster = cost.tiling(shape).cost < cost.direct(shape)
    return ("spectral", careful) if faster else (careful,)
