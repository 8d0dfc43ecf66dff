"""A `Dcls1d` layer's parameters as ours, and back."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from sparx.interop import mapping
from sparx.nn import DelayedDense
from sparx.nn.arguments import checked_sigma, delay_shapes, require_choice


class Converted(NamedTuple):
    """`layer.apply(variables, x, sigma)` is the DCLS layer on `x` left-padded by K - 1 steps."""

    layer: DelayedDense
    variables: dict[str, Any]
    sigma: np.ndarray
    """A scalar if all delays share one width, else one for each."""
    dropped: list[tuple[int, int]]
    """The (input, output) synapses that DCLS loses when deployed. Ours read lag 0."""


def as_array(tensor: Any) -> np.ndarray:
    """A copy of a torch tensor on any device, in float64 if it is that, else in float32."""
    tensor = tensor.detach().cpu()
    return (tensor if tensor.dtype.itemsize == 8 else tensor.float()).numpy().copy()


def from_dcls(layer: Any, *, learn_width: bool = False) -> Converted:
    """Convert a `Dcls1d`. Deployed, every synapse reads the lag that it reads in DCLS.

    `groups` becomes a mask. With `learn_width`, `SIG` becomes the parameter `width`, and not part
    of `sigma`. Anything that `DelayedDense` cannot compute raises.
    """
    if not hasattr(layer, "DCK") or len(layer.dilated_kernel_size) != 1:
        raise TypeError(f"from_dcls takes a Dcls1d, not a {type(layer).__name__}")
    version = layer.DCK.version  # `layer.version` has no effect once the layer is built
    _require_convertible(layer, version)
    if learn_width and version == "v1":
        raise ValueError("version 'v1' has no width to learn")
    joined = _within(layer.in_channels, layer.out_channels, layer.groups)

    def dense(tensor: Any, fill: Any = None) -> np.ndarray:
        """`[in, out]`, after an axis for `kernel_count` if that is above 1."""
        grouped = as_array(tensor).reshape(layer.weight.shape).T
        full = np.tile(grouped, (1, layer.groups, 1))
        full = np.where(joined, full, grouped.flat[0] if fill is None else fill)
        return full[0] if len(full) == 1 else full

    taps, position = layer.dilated_kernel_size[0], dense(layer.P, 0)
    delay, dropped = delays(position, taps, "the layer")
    params = {"kernel": dense(layer.weight, 0), "delay": delay}
    if layer.bias is not None:
        params["bias"] = as_array(layer.bias)
    width = np.zeros_like(delay) if version == "v1" else dense(layer.SIG)
    interpolation: Any = "gauss" if version == "gauss" else "triangle"
    if learn_width:
        params["width"], width = width, np.zeros_like(width)
    sigma = np.abs(width) + mapping.FLOORS[interpolation]
    if version == "max" and not (learn_width or width.any() or (position % 1).any()):
        interpolation, sigma = "gauss", 0 * sigma  # that is how SNN-delays deploys a layer
    ours = DelayedDense(
        layer.out_channels,
        taps - 1,
        use_bias="bias" in params,
        kernel_count=layer.kernel_count,
        interpolation=interpolation,
        mask=joined if layer.groups > 1 else None,
        learn_width=learn_width,
    )
    shared = (sigma == sigma.flat[0]).all()
    return Converted(
        ours, {"params": params}, np.asarray(sigma.flat[0]) if shared else sigma, dropped
    )


def _require_convertible(layer: Any, version: str) -> None:
    require_choice("version", version, ("gauss", "max", "v1"))
    for name, wanted in (("stride", 1), ("padding", 0)):
        if (value := getattr(layer, name)[0]) != wanted:
            raise ValueError(f"DelayedDense needs {name}={wanted!r}, and this layer has {value!r}")
    synapses = (layer.out_channels, layer.in_channels // layer.groups, layer.kernel_count)
    shapes = {"weight": synapses, "P": (1, *synapses), "SIG": (1, *synapses), "bias": synapses[:1]}
    for name, shape in shapes.items():
        if (tensor := getattr(layer, name)) is not None and tuple(tensor.shape) != shape:
            raise ValueError(
                f"{name} has shape {tuple(tensor.shape)}, and this layer needs {shape}"
            )


def delays(position: np.ndarray, taps: int, owner: str) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """The delays for positions `[..., in, out]`, and the synapses that DCLS drops when deployed."""
    lag = mapping.mirrored(mapping.deployed_position(position, taps), taps)
    delay = _rounding_to(
        mapping.mirrored(position, taps), lag, lambda d: d.round().clip(-1 + taps % 2, taps - 1)
    )
    dropped = sorted({(i, j) for *_, i, j in np.argwhere(lag < 0).tolist()})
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
    params: Mapping[str, ArrayLike],
    max_delay: int | Any,
    sigma: ArrayLike,
    *,
    version: str | None = None,
    groups: int = 1,
) -> dict[str, np.ndarray]:
    """The `state_dict`, as NumPy arrays, of the equal `Dcls1d`. It deploys to our lags.

    Args:
        max_delay: The layer itself, whose mask and interpolation then count, or only its
            `max_delay`. DCLS's `dilated_kernel_size` is one more.
        version: The `Dcls1d`'s. By default `"gauss"`, or `"max"` for a triangle or `sigma=0`.
        groups: The `Dcls1d`'s. No synapse may join two of them.
    """
    layer, last = max_delay, getattr(max_delay, "max_delay", max_delay)
    kernel, delay = _synapses(params, getattr(layer, "mask", None))
    sigma = np.asarray(checked_sigma(sigma, np.shape(params["delay"])), kernel.dtype)
    triangle = version in ("max", "v1")
    interpolation = getattr(layer, "interpolation", "triangle" if triangle else "gauss")
    width = _width(sigma, params.get("width"), interpolation, kernel)
    natural = "gauss" if interpolation == "gauss" and sigma.any() else "max"
    if version not in (None, natural) and not (
        version == "v1" and natural == "max" and not width.any()
    ):
        raise ValueError(f"at this sigma the layer equals version {natural!r}, not {version!r}")
    taps, delay = last + 1, delay.clip(0, last)
    position = whole = mapping.mirrored(delay.round(), taps)
    if sigma.any():
        position = _rounding_to(mapping.mirrored(delay, taps), whole, np.round)
    _require_groups(kernel, groups)

    def theirs(ours: np.ndarray) -> np.ndarray:
        blocks = [
            np.split(rows, groups, -1)[n] for n, rows in enumerate(np.split(ours, groups, -2))
        ]
        return mapping.as_weight(np.concatenate(blocks, -1))

    state = {"weight": theirs(kernel), "P": theirs(position)[None]}
    state |= {} if version == "v1" else {"SIG": theirs(width)[None]}
    state |= {"bias": np.asarray(params["bias"], kernel.dtype)} if "bias" in params else {}
    return {name: array.copy(order="C") for name, array in state.items()}


def _synapses(params: Mapping[str, ArrayLike], mask: Any) -> tuple[np.ndarray, np.ndarray]:
    """A weight and a delay for each. DCLS cannot share a delay, so a shared one is repeated."""
    if not {"kernel", "delay"} <= params.keys():
        raise ValueError(f"params must be one layer's, with kernel and delay, not {[*params]}")
    dtype: Any = np.float64 if np.asarray(params["kernel"]).dtype == np.float64 else np.float32
    kernel, delay = (np.asarray(params[name], dtype) for name in ("kernel", "delay"))
    if kernel.ndim not in (2, 3) or delay.shape not in delay_shapes(kernel.shape):
        raise ValueError(
            f"kernel and delay must both be [in, out] or [count, in, out], not {kernel.shape} and "
            f"{delay.shape}"
        )
    if "bias" in params and np.shape(params["bias"]) != kernel.shape[-1:]:
        raise ValueError(f"bias has shape {np.shape(params['bias'])}, not {kernel.shape[-1:]}")
    kernel = kernel if mask is None else np.where(np.asarray(mask), kernel, 0)
    return kernel, np.broadcast_to(delay, kernel.shape)


def _width(sigma: np.ndarray, learned: Any, interpolation: str, like: np.ndarray) -> np.ndarray:
    """DCLS's `SIG`. A learned width keeps its sign if it can."""
    floor = like.dtype.type(mapping.FLOORS[interpolation])
    if not sigma.any():
        return np.zeros_like(like)
    learned = np.asarray(0 if learned is None else learned, like.dtype)
    width = np.where(sigma == floor, learned, (sigma - floor) + np.abs(learned) * (sigma > 0))
    if ((width < 0) & (sigma != floor)).any():
        raise ValueError(f"DCLS cannot express a sigma below {floor:g}: {sigma.min():g}")
    return np.broadcast_to(width, like.shape)


def _require_groups(kernel: np.ndarray, groups: int) -> None:
    inputs, outputs = kernel.shape[-2:]
    if groups < 1 or inputs % groups or outputs % groups:
        raise ValueError(f"groups={groups} does not divide {inputs} inputs and {outputs} outputs")
    if between := np.count_nonzero(kernel * ~_within(inputs, outputs, groups)) * (groups > 1):
        raise ValueError(f"{between:,} synapses join two of the {groups} groups, and would be lost")


def _within(inputs: int, outputs: int, groups: int) -> np.ndarray:
    """Whether an input and an output are of one group."""
    return np.arange(inputs)[:, None] * groups // inputs == np.arange(outputs) * groups // outputs


def _rounding_to(
    value: np.ndarray, whole: np.ndarray, rounding: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """`value`, moved by one float wherever it sits on a tie that would round away from `whole`."""
    return np.where(rounding(value) == whole, value, np.nextafter(value, whole))
