"""A `torch.nn.Module` as a function of its parameters and buffers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fidelity.backends.call import Arrays
from fidelity.backends.torch_run import to_array
from fidelity.errors import CannotJudge


class State:
    """A module's tensors by their `state_dict` names. Tied ones go by the first of their names."""

    def __init__(self, module: torch.nn.Module) -> None:
        held = module.state_dict(keep_vars=True).items()
        self.tensors = {_plain(k): v for k, v in held if isinstance(v, torch.Tensor)}
        for name, tensor in self.tensors.items():
            if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
                raise CannotJudge(f"the module's {name} has no values yet; load it, or run it once")
            if tensor.is_complex() or tensor.is_quantized or tensor.layout != torch.strided:
                raise CannotJudge(f"the module's {name} must be a dense tensor of real numbers")
        firsts = {id(tensor): name for name, tensor in reversed(self.tensors.items())}
        self.first = {name: firsts[id(tensor)] for name, tensor in self.tensors.items()}

    @property
    def arrays(self) -> Arrays:
        """Views of the module's own memory, where NumPy has the dtype."""
        return {k: to_array(v) for k, v in self.tensors.items() if self.first[k] == k}

    def paired_with(self, other: "State") -> dict[str, str]:
        """For each of these tensors, the other's that has its values, by choice under its name."""
        theirs, pairs = other.arrays, {}
        for name, array in self.arrays.items():
            candidates = sorted(theirs, key=lambda each: each != other.first.get(name))
            # Under the same name, other values are a difference, and no reason to look further.
            for each in candidates[: 1 if name in other.first else None]:
                if array.dtype == theirs[each].dtype and np.array_equal(array, theirs[each]):
                    # Ones and zeros are equal by chance, so they pair by name alone.
                    if name in other.first or array.min() != array.max():
                        pairs[name] = each
                        del theirs[each]
                    break
        return pairs


@dataclass(frozen=True, eq=False)
class Function:
    """Takes `params` first if it has `names`, and returns `(output, state)` if any `returned`."""

    module: torch.nn.Module
    names: Mapping[str, str] | None
    """The key in `params` for each of the module's tensors. Without one, it keeps its own."""
    returned: Sequence[str] = ()

    def __call__(self, *arguments: Any) -> Any:
        params, inputs = ({}, arguments) if self.names is None else (arguments[0], arguments[1:])
        names, tensors = self.names or {}, {}
        for name, own in (*self.module.named_parameters(), *self.module.named_buffers()):
            key = names.get(_plain(name))
            # A copy, since the module may write into it.
            tensors[name] = params[key] if key else own.detach().to(torch.empty(0).device).clone()
        with _restored(self.module):
            output = torch.func.functional_call(self.module, tensors, inputs)
        # `functional_call` writes back those that the module has assigned anew.
        after = {names.get(_plain(name)): tensor for name, tensor in tensors.items()}
        return (output, {key: after[key] for key in self.returned}) if self.returned else output


def _plain(name: str) -> str:
    """Without the level that `torch.compile` adds."""
    return name.replace("_orig_mod.", "")


@contextmanager
def _restored(module: torch.nn.Module) -> Iterator[None]:
    """What a forward pass caches on a module would be in our dtype, and part of our graph."""
    saved = [(vars(each), dict(vars(each))) for each in module.modules()]
    saved += [(each._buffers, dict(each._buffers)) for each in module.modules()]
    try:
        yield
    finally:
        for table, before in saved:
            table.clear()
            table.update(before)
