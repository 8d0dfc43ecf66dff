"""The parameters of a delay layer, and its mask."""

from typing import Any, Literal, Protocol, get_args

import jax
import numpy as np
from flax.typing import Dtype, Initializer

from sparx.nn import arguments

DelayType = Literal["synaptic", "axonal", "dendritic"]
DELAY_TYPES = get_args(DelayType)


class Mask:
    """Which synapses exist. Unlike an array it is hashable, so a module with one can be static."""

    def __init__(self, mask: Any) -> None:
        self._kept = np.asarray(mask) != 0
        if (self._kept != np.asarray(mask)).any():
            raise ValueError("mask must hold only 0 and 1, or False and True")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._kept, dtype)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mask) and np.array_equal(self._kept, other._kept)

    def __hash__(self) -> int:
        return hash(self._kept.tobytes())

    def __repr__(self) -> str:
        return f"Mask({self._kept.sum()} of {self._kept.shape})"


def held(mask: Any) -> Any:
    """`mask` as a module keeps it."""
    return mask if mask is None or isinstance(mask, jax.core.Tracer) else Mask(mask)


class Layer(Protocol):
    """The options that decide a layer's parameters."""

    features: int
    max_delay: int
    use_bias: bool
    kernel_init: Initializer
    param_dtype: Dtype
    kernel_count: int
    delay_type: DelayType
    learn_width: bool
    width_init: Initializer

    @property
    def mask(self) -> Any: ...


def declared(layer: Layer, inputs: int) -> dict[str, tuple[Initializer, tuple[int, ...], Dtype]]:
    """Each parameter's initializer, shape and dtype, in the order in which they are drawn."""
    features = arguments.whole_number("features", layer.features, 1)
    max_delay = arguments.whole_number("max_delay", layer.max_delay, 0)
    count = arguments.whole_number("kernel_count", layer.kernel_count, 1)
    arguments.require_choice("delay_type", layer.delay_type, DELAY_TYPES)
    several = (count,) * (count > 1)
    delays = (
        *several,
        1 if layer.delay_type == "dendritic" else inputs,
        1 if layer.delay_type == "axonal" else features,
    )
    fine = arguments.working_dtype(layer.param_dtype)  # bfloat16 cannot tell 24 from 24.06

    def kernel_init(*key_shape_dtype: Any) -> jax.Array:
        return arguments.masked(layer.kernel_init(*key_shape_dtype), layer.mask)

    found: dict[str, Any] = {
        "kernel": (kernel_init, (*several, inputs, features), layer.param_dtype),
        "delay": (jax.nn.initializers.uniform(max_delay), delays, fine),
    }
    if layer.use_bias:
        found["bias"] = (jax.nn.initializers.zeros, (features,), layer.param_dtype)
    if layer.learn_width:
        found["width"] = (layer.width_init, delays, fine)
    return found
