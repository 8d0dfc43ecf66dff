"""How each of JAX's primitives rounds. The common ones run in NumPy, which compiles nothing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fidelity.backends.rounding import Kind

_NAMES: dict[Kind, str] = {
    "jump": """eq ne lt le gt ge eq_to le_to lt_to floor ceil round sign is_finite argmax argmin
        iota reduce_precision bitcast_convert_type empty2""",
    "select": """broadcast_in_dim reshape squeeze transpose rev slice dynamic_slice concatenate pad
        dynamic_update_slice gather scatter scatter-max scatter-min split stack unstack tile copy
        convert_element_type stop_gradient device_put name sharding_constraint optimization_barrier
        max min clamp abs neg reduce_max reduce_min cummax cummin sort top_k reduce_window_max
        reduce_window_min""",
    "switch": "select_n",
    "pointwise": """add sub mul div rem pow integer_pow square sqrt rsqrt cbrt exp exp2 expm1 log
        log1p logistic sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc
        erf_inv lgamma digamma""",
    "sum": """reduce_sum cumsum dot_general conv_general_dilated reduce_window_sum scatter-add
        select_and_scatter_add""",
}
KINDS: dict[str, Kind] = {name: kind for kind, names in _NAMES.items() for name in names.split()}


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands, **unused: function(*operands)


def _broadcast(x: np.ndarray, shape: Any, broadcast_dimensions: Any, **unused: Any) -> np.ndarray:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(n, 1) for n in range(len(shape))]), shape)


def _dot(a: np.ndarray, b: np.ndarray, dimension_numbers: Any, **unused: Any) -> np.ndarray:
    def grouped(x: np.ndarray, summed: Any, batch: Any) -> tuple[np.ndarray, list[int]]:
        free = [n for n in range(x.ndim) if n not in (*summed, *batch)]
        sizes = [int(np.prod([x.shape[n] for n in group])) for group in (batch, free, summed)]
        return x.transpose(*batch, *free, *summed).reshape(sizes), [x.shape[n] for n in free]

    summed, batch = dimension_numbers
    (left, rows), (right, columns) = map(grouped, (a, b), summed, batch)
    return (left @ right.swapaxes(1, 2)).reshape([*(a.shape[n] for n in batch[0]), *rows, *columns])


def _slice(x: np.ndarray, start_indices: Any, limit_indices: Any, strides: Any) -> np.ndarray:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


_UFUNCS = """add:add sub:subtract mul:multiply div:divide neg:negative abs:abs max:maximum
    min:minimum pow:power square:square sqrt:sqrt exp:exp expm1:expm1 log:log log1p:log1p tanh:tanh
    sin:sin cos:cos eq:equal ne:not_equal lt:less le:less_equal gt:greater ge:greater_equal"""
IN_NUMPY: dict[str, Callable[..., Any]] = {
    **{n.split(":")[0]: _plain(getattr(np, n.split(":")[1])) for n in _UFUNCS.split()},
    "stop_gradient": _plain(np.asarray),
    "rsqrt": _plain(lambda x: 1 / np.sqrt(x)),
    "logistic": _plain(lambda x: 1 / (1 + np.exp(-x))),
    "integer_pow": lambda x, y: x**y,
    "select_n": lambda which, *cases: np.choose(which, cases),
    "convert_element_type": lambda x, new_dtype, **_: x.astype(new_dtype),
    "broadcast_in_dim": _broadcast,
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(
        dimensions or range(x.ndim)
    ).reshape(new_sizes),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "slice": _slice,
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "reduce_sum": lambda x, axes, **_: x.sum(tuple(axes)),
    "reduce_max": lambda x, axes, **_: x.max(tuple(axes), initial=-np.inf),
    "dot_general": _dot,
}
"""For float64 operands and results, or bool ones, where NumPy and XLA mean the same."""
