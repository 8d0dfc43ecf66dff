"""A `Dcls1d` layer's parameters as ours, and back."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from sparx.interop import mapping
from sparx.nn import DelayedDense
from sparx.nn.arguments import checked_sigma


class Converted(NamedTuple):
    """`layer.apply(variables, x, sigma)` is the DCLS layer on `x` left-padded by K - 1 steps."""

    layer: DelayedDense
    variables: dict[str, Any]
    sigma: np.ndarray
    """A scalar if all synapses share one width, else `[in, out]`."""
    dropped: list[tuple[int, int]]
    """The (input, output) synapses that DCLS loses when deployed. Ours read lag 0."""


def as_array(tensor: Any) -> np.ndarray:
    """A copy of a torch tensor on any device, in float64 if it is that, else in float32."""
    tensor = tensor.detach().cpu()
    return (tensor if tensor.dtype.itemsize == 8 else tensor.float()).numpy().copy()


def from_dcls(layer: Any) -> Converted:
    """Convert a `Dcls1d`. Deployed, every synapse reads the lag that it reads in DCLS.

    `groups` becomes a block-diagonal kernel. Anything that `DelayedDense` cannot compute raises.
    """
    if not hasattr(layer, "DCK") or len(layer.dilated_kernel_size) != 1:
        raise TypeError(f"from_dcls takes a Dcls1d, not a {type(layer).__name__}")
    version = layer.DCK.version  # `layer.version` has no effect once the layer is built
    settings = {
        "kernel_count": (layer.kernel_count, 1),
        "stride": (layer.stride[0], 1),
        "padding": (layer.padding[0], 0),
        "version": (version, "max" if version == "max" else "gauss"),
    }
    for name, (value, wanted) in settings.items():
        if value != wanted:
            raise ValueError(f"DelayedDense needs {name}={wanted!r}, and this layer has {value!r}")
    synapses = (layer.out_channels, layer.in_channels // layer.groups, 1)
    shapes = {"weight": synapses, "P": (1, *synapses), "SIG": (1, *synapses), "bias": synapses[:1]}
    for name, shape in shapes.items():
        if (tensor := getattr(layer, name)) is not None and tuple(tensor.shape) != shape:
            raise ValueError(
                f"{name} has shape {tuple(tensor.shape)}, and this layer needs {shape}"
            )
    weight, position, width = (as_array(t).squeeze(-1) for t in (layer.weight, layer.P, layer.SIG))
    if version == "max" and (width.any() or (position % 1).any()):
        raise ValueError(
            "version 'max' interpolates between lags unless SIG is 0 and P is rounded, "
            "which DelayedDense does not"
        )

    def dense(grouped: np.ndarray, fill: Any) -> np.ndarray:
        full = np.full((layer.in_channels, layer.out_channels), fill, grouped.dtype)
        rows, columns = layer.in_channels // layer.groups, layer.out_channels // layer.groups
        for n, block in enumerate(np.split(grouped, layer.groups)):
            full[n * rows : (n + 1) * rows, n * columns : (n + 1) * columns] = block.T
        return full

    taps = layer.dilated_kernel_size[0]
    delay, dropped = delays(dense(position[0], 0), taps, "the layer")
    params = {"kernel": dense(weight, 0), "delay": delay}
    if layer.bias is not None:
        params["bias"] = as_array(layer.bias)
    sigma = (np.abs(dense(width[0], width.flat[0])) + mapping.NARROWEST) * (version == "gauss")
    ours = DelayedDense(layer.out_channels, taps - 1, use_bias="bias" in params)
    shared = (sigma == sigma.flat[0]).all()
    return Converted(
        ours, {"params": params}, np.asarray(sigma.flat[0]) if shared else sigma, dropped
    )


def delays(position: np.ndarray, taps: int, owner: str) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """The delays for positions `[in, out]`, and the synapses that DCLS drops when deployed."""
    lag = mapping.mirrored(mapping.deployed_position(position, taps), taps)
    delay = _rounding_to(
        mapping.mirrored(position, taps), lag, lambda d: d.round().clip(-1 + taps % 2, taps - 1)
    )
    dropped = [(i, j) for i, j in np.argwhere(lag < 0).tolist()]
    if outside := int(((delay < 0) | (delay > taps - 1)).sum()):
        lost = (
            f" Deployed, DCLS drops these (input, output) synapses: {dropped[:10]}"
            if dropped
            else ""
        )
        warnings.warn(
            f"{outside} synapses of {owner} lie outside lags 0 to {taps - 1}, and will act as the "
            f"nearest end.{lost}{' and more' * (len(dropped) > 10)}",
            stacklevel=3,
        )
    return delay, dropped


def to_dcls(
    params: Mapping[str, ArrayLike], max_delay: int, sigma: ArrayLike
) -> dict[str, np.ndarray]:
    """The `state_dict`, as NumPy arrays, of the equal `Dcls1d` with `max_delay + 1` taps.

    Its version is `"gauss"`, or `"max"` for `sigma=0`. It deploys to the same lags as ours.
    """
    dtype: Any = np.float64 if np.asarray(params["kernel"]).dtype == np.float64 else np.float32
    kernel, delay = (np.asarray(params[name], dtype) for name in ("kernel", "delay"))
    if kernel.ndim != 2 or delay.shape != kernel.shape:
        raise ValueError(
            f"kernel and delay must both be [in, out], not {kernel.shape} and {delay.shape}"
        )
    if "bias" in params and np.shape(params["bias"]) != kernel.shape[1:]:
        raise ValueError(f"bias has shape {np.shape(params['bias'])}, not {kernel.shape[1:]}")
    taps, delay = max_delay + 1, delay.clip(0, max_delay)
    width: np.ndarray = np.broadcast_to(checked_sigma(sigma, delay.shape), delay.shape).astype(
        dtype
    )
    if width.any() and width.min() < dtype(mapping.NARROWEST):
        raise ValueError(f"DCLS cannot express a sigma below {mapping.NARROWEST}: {width.min()}")
    whole = mapping.mirrored(delay.round(), taps)
    position = (
        _rounding_to(mapping.mirrored(delay, taps), whole, np.round) if width.any() else whole
    )
    state = {
        "weight": mapping.as_weight(kernel),
        "P": mapping.as_position(position),
        "SIG": mapping.as_position(np.maximum(width - mapping.NARROWEST, 0)),
    } | ({"bias": np.asarray(params["bias"], dtype)} if "bias" in params else {})
    return {name: array.copy(order="C") for name, array in state.items()}


def _rounding_to(
    value: np.ndarray, whole: np.ndarray, rounding: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """`value`, moved by one float wherever it sits on a tie that would round away from `whole`."""
    return np.where(rounding(value) == whole, value, np.nextafter(value, whole))
