"""Which way a convolution is evaluated, from its shapes and its platform."""

from typing import Literal, get_args

from sparx.conv import cost
from sparx.platforms import Platform

Method = Literal["auto", "direct", "spectral"]
METHODS = get_args(Method)

GPU_LENGTH = 8
"""With fewer lags or steps, a transform should cost a GPU more than it saves."""


def routes(
    shape: cost.Shape, method: Method, deployed: bool, platform: Platform
) -> tuple[str, ...]:
    """The fastest route, followed by a careful one if some operands must not take the fastest."""
    careful = "deployed" if deployed else "direct"
    if method == "spectral" and not deployed:
        return ("spectral",)
    if method != "auto" or platform == "other":
        return (careful,)
    if deployed:
        # Never a transform, whose noise would move a current of exactly 1 off a threshold. With
        # two or three lags, a CPU's dense product beats one multiplication a synapse.
        dense = platform == "cpu" and cost.direct(shape) + cost.CALL / 2 < cost.gathered(shape)
        return ("direct", careful) if dense else (careful,)
    if platform == "cuda":
        faster = min(shape.taps, shape.steps) >= GPU_LENGTH
    else:
        faster = cost.tiling(shape).cost < cost.direct(shape)
    return ("spectral", careful) if faster else (careful,)
