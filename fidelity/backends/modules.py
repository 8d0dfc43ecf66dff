"""A `torch.nn.Module` as a function of its parameters and buffers."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fidelity.backends.call import Arrays
from fidelity.backends.torch_run import AFTERWARDS, to_array
from fidelity.errors import CannotJudge


class State:
    """A module's tensors by their `state_dict` names. Tied ones go by the first of their names."""

    def __init__(self, module: torch.nn.Module) -> None:
        if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
            raise CannotJudge(
                "a TorchScript module's parameters cannot be replaced; give the module that it was "
                "made from, or ('torch', lambda *inputs: module(*inputs)) to leave them out"
            )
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
        """For each of these tensors, the other's that has its values, by name, order or value."""
        ours, theirs, pairs = self.arrays, other.arrays, {}
        in_order = len(ours) == len(theirs) and ours.keys().isdisjoint(theirs)
        if in_order and all(map(_equal, ours.values(), theirs.values())):
            return dict(zip(ours, theirs, strict=True))
        for name, array in ours.items():
            # Under the same name, other values are a difference, and no reason to look further.
            for each in [other.first[name]] if name in other.first else theirs:
                if each in theirs and _equal(array, theirs[each]):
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
        names, slots, stand_ins = self.names or {}, {}, {}
        # Until after the backward pass, in which a checkpointed part runs again.
        AFTERWARDS.get().enter_context(_set_aside(self.module))
        for prefix, part in self.module.named_modules():
            for table in (part._parameters, part._buffers):
                for name, own in table.items():
                    if own is not None and id(own) not in stand_ins:
                        key = names.get(_plain(f"{prefix}.{name}".removeprefix(".")))
                        stand_ins[id(own)] = _stand_in(own, params[key] if key else None)
                        slots[key] = table, name
                    table[name] = stand_ins.get(id(own))
        output = self.module(*inputs)
        after = {key: slots[key][0][slots[key][1]] for key in self.returned}
        return (output, after) if self.returned else output


def _stand_in(own: torch.Tensor, given: torch.Tensor | None) -> Any:
    if given is None:  # a copy, since the module may write into it
        return own.detach().to(torch.empty(0).device, copy=True)
    frozen = isinstance(own, torch.nn.Parameter) and not own.requires_grad
    return given.detach() if frozen else given


def _equal(a: np.ndarray, b: np.ndarray) -> bool:
    return a is b or (a.dtype == b.dtype and np.array_equal(a, b, equal_nan=True))


def _plain(name: str) -> str:
    """Without the level that `torch.compile` adds."""
    return name.replace("_orig_mod.", "")


@contextmanager
def _set_aside(module: torch.nn.Module) -> Iterator[None]:
    """Let a module work on copies of its attributes. What it caches would be in our dtype."""

    def copied(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.detach().clone()
        return copy.copy(value) if isinstance(value, dict | list | set) else value

    saved = [(vars(each), dict(vars(each))) for each in module.modules()]
    try:
        for table, before in saved:
            table.update({name: copied(value) for name, value in before.items()})
        yield
    finally:
        for table, before in saved:
            table.clear()
            table.update(before)
