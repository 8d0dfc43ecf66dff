"""How each of torch's operations rounds, and how to open the fused ones."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table

from fidelity.backends.rounding import Kind

_NAMES: dict[Kind, str] = {
    "jump": r"""eq ne lt le gt ge floor ceil round trunc sign sgn signbit is\w+ argm.. heaviside
        floor_divide (empty|zeros|ones)\w* new_(empty\w*|zeros|ones) zero eye arange linspace iota
        searchsorted bucketize _?unique\w* logical_\w+ any all nonzero count_nonzero equal allclose
        _local_scalar_dense rand\w* bernoulli uniform normal exponential native_dropout""",
    "select": r"""cat stack clone copy copy_to _to_copy convert_element_type index _unsafe_index
        index_(select|put|copy|fill) gather take scatter masked_(fill|select|scatter) flip rev roll
        repeat constant_pad_nd re(flec|plica)tion_pad.d tri[lu] embedding im2col diag_embed
        (slice|select|diagonal)_(backward|scatter) [af]?m(ax|in) m(ax|in)imum clamp\w* relu
        hardtanh abs neg sort topk kthvalue (nan)?median cumm(ax|in) \w*max_pool.d(_with_indices)?
        _?upsample_nearest\w*d pixel_(un)?shuffle fill (new_)?full(_like)? scalar_tensor copysign
        nan_to_num""",
    "switch": "where",
    "pointwise": r"""add r?sub mul div pow reciprocal r?sqrt exp exp2 expm1 log log2 log10 log1p
        a?(sin|cos|tan)h? atan2 hypot sigmoid erfc? erf_?inv lgamma digamma fmod remainder""",
    "sum": r"""(nan|cum)?sum b?mm v?dot mv trace convolution(_backward)? \w*avg_pool.d(_backward)?
        \w*(pad|max_pool|upsample)\w+_backward col2im unfold_backward embedding_dense_backward
        (scatter|index)_add""",
}
_PATTERNS = {kind: re.compile("|".join(names.split())) for kind, names in _NAMES.items()}
_ALIASES = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
_REDUCTIONS: dict[Any, Kind] = {"sum": "sum", "add": "sum", "amax": "select", "amin": "select"}


def name_of(func: Any) -> str:
    return str(func.overloadpacket.__name__).removesuffix("_")


@functools.cache
def is_view(func: Any) -> bool:
    in_place = torch.Tag.inplace_view in func.tags
    return func.is_view or in_place or func.overloadpacket.__name__ in _ALIASES


@functools.cache
def _listed(func: Any) -> Kind | None:
    return next((kind for kind, names in _PATTERNS.items() if names.fullmatch(name_of(func))), None)


def kind_of(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Kind | None:
    """None for a fused operation, or one that is not known."""
    name = name_of(func)
    if name == "index_put" and args[3:4] == (True,):
        return "sum"
    if name == "scatter_reduce" or "reduce" in kwargs:
        return _REDUCTIONS.get(kwargs.get("reduce") or args[4], "other")
    return "jump" if kwargs.get("rounding_mode") else _listed(func)


def _variance(x: torch.Tensor, dims: Any, correction: float | None = 1, **unused: Any) -> Any:
    count = math.prod(x.shape[n] for n in dims) - (1 if correction is None else correction)
    return (x - x.mean(dims, keepdim=True)).square().sum(dims) / max(count, 0)


def opened(func: Any) -> Callable[..., Any] | None:
    """The same operation in terms of smaller ones."""
    return _variance if func is torch.ops.prims.var.default else decomposition_table.get(func)
