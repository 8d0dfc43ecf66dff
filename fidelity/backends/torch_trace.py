"""Trace what a torch function computes, and in which module, forward and backward."""

import sys
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.modules import module as hooks
from torch.utils._python_dispatch import TorchDispatchMode

from fidelity.backends import torch_kinds, torch_run
from fidelity.backends.trace import INPUT, PART, Trace, users_line
from fidelity.backends.trees import leaves

_COPIES = ("clone", "_to_copy")


class Tracer(TorchDispatchMode):
    """A node belongs to a storage, so a view is no new value unless it leaves something out."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self.trace = trace
        self.stored: WeakKeyDictionary[Any, dict[tuple[int, int], int]] = WeakKeyDictionary()
        self.names: dict[torch.nn.Module, str] = {}
        self.roots: Counter[str] = Counter()
        self.scopes = [""]
        self.forward: dict[int, tuple[str, str]] = {}
        """The scope and line of each step of the autograd graph, by its number."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        """The hooks are global, so that no module is touched."""
        with (
            hooks.register_module_forward_pre_hook(self._enter),
            hooks.register_module_forward_hook(self._leave, always_call=True),
            self,
        ):
            yield

    def _enter(self, module: torch.nn.Module, *unused: Any) -> None:
        if module not in self.names and not self.scopes[-1]:
            kind = type(getattr(module, "_orig_mod", module)).__name__
            self.roots[kind] += 1
            root = kind if self.roots[kind] == 1 else f"{kind} {self.roots[kind]}"
            prefix = f"{root}." * bool(self.names)
            for name, each in module.named_modules():
                name = ".".join(part for part in name.split(".") if part != "_orig_mod")
                self.names.setdefault(each, prefix + name if name else root)
        self.scopes.append(self.names.get(module, self.scopes[-1]))  # one made on the spot has none

    def _leave(self, *unused: Any) -> None:
        self.scopes.pop()

    def start(self, operation: str, tensor: Tensor, path: str) -> None:
        if tensor.is_floating_point():
            self._write(tensor, self.trace.add(operation, torch_run.to_array(tensor), (), path))

    def node(self, tensor: Tensor) -> int:
        if tensor.untyped_storage() not in self.stored:
            self.start(INPUT, tensor, "")
        known, key = self.stored[tensor.untyped_storage()], _extent(tensor)
        if key not in known:
            wholes = [n for n in known.values() if self.trace.nodes[n].operation != PART]
            last = self.trace.nodes[max(wholes)]
            array = torch_run.to_array(tensor)
            known[key] = self.trace.add(PART, array, wholes, last.scope, last.line)
        return known[key]

    def _write(self, tensor: Tensor, node: int) -> None:
        known = self.stored.setdefault(tensor.untyped_storage(), {})
        whole = tensor.numel() * tensor.itemsize == tensor.untyped_storage().nbytes()
        kept = {k: n for k, n in known.items() if self.trace.nodes[n].operation != PART}
        if not whole:  # what covered this part is out of date, but still made the rest
            kept = {(-1, n): n for n in kept.values()}
        self.stored[tensor.untyped_storage()] = ({} if whole else kept) | {_extent(tensor): node}

    def _place(self) -> tuple[str, str]:
        if step := torch._C._current_autograd_node():
            return self.forward.get(step._sequence_nr(), ("", ""))
        frames = traceback.walk_stack(sys._getframe())
        place = self.scopes[-1], users_line((f.f_code.co_filename, line) for f, line in frames)
        self.forward.setdefault(torch._C._autograd._get_sequence_nr() - 1, place)
        return place

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, place = torch_kinds.name_of(func), self._place()
        if torch_kinds.is_view(func):
            return func(*args, **kwargs or {})
        parents = [self.node(each) for each in _floats((args, kwargs))]
        self.trace.note_operands(map(torch_run.to_array, _floats((args, kwargs))))
        result = func(*args, **kwargs or {})
        for each in _floats(result):
            if name in _COPIES and parents and self.trace.nodes[parents[0]].size == each.numel():
                self._write(each, parents[0])
            else:
                self._write(each, self.trace.add(name, torch_run.to_array(each), parents, *place))
        return result


def _floats(tree: Any) -> list[Tensor]:
    found = leaves(tree).values()
    return [t for t in found if isinstance(t, Tensor) and t.is_floating_point() and t.numel()]


def _extent(tensor: Tensor) -> tuple[int, int]:
    sizes = [
        size if stride else 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    ]
    return int(tensor.storage_offset()), torch.Size(sizes).numel()
