"""Run a torch function one operation at a time, the backward ones too, under a `Rule`."""

import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.backends import mha
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from fidelity.backends import torch_kinds, torch_run
from fidelity.backends.call import ON_CPU, UNIT, Answer, Call, Fault
from fidelity.backends.rounding import Error, Kind, Rule, Step
from fidelity.backends.torch_trace import Tracer
from fidelity.backends.trace import COTANGENT, INPUT, Trace

_WIDE = (torch.float64, torch.complex128)
_PARTS = {torch.complex64: torch.float32, torch.complex128: torch.float64}


@torch.inference_mode(False)
def walk(function: Callable[..., Any], call: Call, rule: Rule) -> Answer:
    mode, default = _Walk(rule), torch.get_default_dtype()
    tensors, cotangents = torch_run.tensors_of(call)
    for tensor in tensors.values():
        mode.set_error(tensor, None)
    for path, tensor in cotangents.items():
        mode.set_error(tensor, rule.seed(call.cotangents[path]))
    tracer = None if rule.watch.trace is None else Tracer(Trace(rule.watch.trace))
    with ExitStack() as stack:
        torch.set_default_dtype(mode.lifted(default))
        stack.callback(torch.set_default_dtype, default)
        stack.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        mha.set_fastpath_enabled(False)  # which is one operation for a whole layer
        if "torch._dynamo" in sys.modules:  # compiled code has no operations to walk through
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        if tracer:
            for role, each in ((INPUT, tensors), (COTANGENT, cotangents)):
                for path, tensor in each.items():
                    tracer.start(role, tensor, path)
            stack.enter_context(tracer.watching())
        with torch_run.placed(ON_CPU), sdpa_kernel(SDPBackend.MATH), mode:
            values, _ = torch_run.differentiate(function, call, tensors, cotangents)
    values = {path: mode.operand(value) for path, value in values.items()}
    if tracer:
        for path, value in values.items():
            if value.is_floating_point():
                tracer.trace.result(path, tracer.node(value))
        return Answer(tracer.trace.kept, trace=tracer.trace.nodes)
    arrays = {path: torch_run.to_array(value) for path, value in values.items()}
    return rule.answer(arrays, {path: mode.error(value) for path, value in values.items()})


class _Walk(TorchDispatchMode):
    """Errors lie in a shadow of each storage, so views and writes through them need no care."""

    def __init__(self, rule: Rule) -> None:
        super().__init__()
        self.rule = rule
        self.shadows: WeakKeyDictionary[Any, np.ndarray | None] = WeakKeyDictionary()
        self.constants: WeakKeyDictionary[Any, Tensor] = WeakKeyDictionary()
        self.open: set[Any] = set()

    def lifted(self, dtype: torch.dtype) -> torch.dtype:
        if dtype in _WIDE or not (dtype.is_floating_point or dtype.is_complex):
            return dtype
        return _WIDE[dtype.is_complex] if self.rule.lifts(_name(dtype)) else dtype

    def operand(self, value: Any) -> Any:
        """A tensor from outside the function is a constant, and a lifted copy stands in for it."""
        if isinstance(value, torch.dtype):
            return self.lifted(value)
        if isinstance(value, torch.device) and value.type == "cuda":
            return torch.device("cpu")
        if isinstance(value, Tensor) and value.is_cuda and not _is_float(value):
            return value.cpu()
        if not _is_float(value) or (storage := value.untyped_storage()) in self.shadows:
            return value
        if storage not in self.constants:
            whole = value.detach().as_strided((storage.nbytes() // value.itemsize,), (1,), 0)
            meant, error = self.rule.constant(_wide(whole))
            self.constants[storage] = torch.tensor(meant).to(self.lifted(value.dtype))
            self.set_error(self.constants[storage], error)
        return self.constants[storage].as_strided(
            value.shape, value.stride(), value.storage_offset()
        )

    def _shadow(self, tensor: Tensor, shadow: np.ndarray) -> np.ndarray:
        dtype = np.dtype(complex if tensor.is_complex() else float)
        strides = [stride * dtype.itemsize for stride in tensor.stride()]
        return np.ndarray(
            tensor.shape, dtype, shadow, tensor.storage_offset() * dtype.itemsize, strides
        )

    def error(self, tensor: Tensor) -> Error:
        shadow = self.shadows.get(tensor.untyped_storage()) if tensor.numel() else None
        if shadow is None:
            return None
        error = self._shadow(tensor, shadow)
        return np.abs(error) if tensor.is_complex() else error

    def set_error(self, tensor: Tensor, error: Error) -> None:
        storage = tensor.untyped_storage()
        shadow = self.shadows.setdefault(storage, None)
        if (shadow is None and error is None) or not tensor.numel():
            return
        if shadow is None:
            size = storage.nbytes() // tensor.itemsize * (1 + tensor.is_complex())
            shadow = self.shadows[storage] = np.zeros(size)
        spread = 0 if error is None else error * (1 + 1j) if tensor.is_complex() else error
        self._shadow(tensor, shadow)[...] = spread

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _is_composite(func):  # autograd opens these, but it does not run inside a fused one
            with self:
                return func.decompose(*args, **kwargs or {})
        if torch_kinds.is_view(func):
            if func is torch.ops.aten.view.dtype and self.rule.watch.dtype != "float64":
                raise Fault("reads the bits of a float")
            return func(*args, **kwargs or {})
        args, kwargs = _each(self.operand, args, kwargs or {})
        kind = torch_kinds.kind_of(func, args, kwargs)
        opens = kind is None and self.rule.active and func not in self.open
        if opens and (result := self._fused(func, args, kwargs)) is not NotImplemented:
            return result
        return self._single(func, kind or "other", args, kwargs)

    def _fused(self, func: Any, args: Any, kwargs: Any) -> Any:
        """The values are the real operation's, and the errors are those of its parts."""
        parts = torch_kinds.opened(func)
        if parts is None or "out" in kwargs:
            return NotImplemented
        real = None
        if not func._schema.is_mutable:
            # Batch norm writes its running statistics without declaring it.
            spare = _each(_copy, args, {})[0] if "batch_norm" in func.name() else args
            real = func(*spare, **kwargs)
        self.open.add(func)
        try:
            with self:
                result = parts(*args, **kwargs)
        finally:
            self.open.remove(func)
        if real is None or result is NotImplemented:
            return result
        for whole, made in zip(_listed(real), _listed(result), strict=False):
            alike = whole is not None and made is not None and made.numel() == whole.numel()
            if alike and self.rule.alters:
                whole.copy_(made.reshape(whole.shape))
            if _is_float(whole):
                error = self.error(made) if alike else None
                self.set_error(whole, None if error is None else error.reshape(whole.shape))
        return real

    def _single(self, func: Any, kind: Kind, args: Any, kwargs: Any) -> Any:
        name, flat = torch_kinds.name_of(func), _flat(func, args, kwargs)
        slots, operands, errors = [], [], []
        floats = any(_is_float(value) for value, _, _ in flat)
        for n, (value, numeric, written) in enumerate(flat):
            if _is_float(value):
                if not self.rule.active:
                    continue
                array, error = _wide(value), self.error(value)
                if written:
                    array, error = array.copy(), None if error is None else error.copy()
            elif type(value) is float or (numeric and floats and type(value) is int):
                array, error = self.rule.constant(np.array(float(value)))
                flat[n] = (value if array == value else array.item(), numeric, written)
            else:
                continue
            slots.append(n), operands.append(array), errors.append(error)  # type: ignore[func-returns-value]

        def call(values: Sequence[Any]) -> Any:
            supply = iter(values)
            positional, named = _each(lambda _: next(supply), args, kwargs)
            return func(*positional, **named)

        def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
            values = [_widened(value, written) for value, _, written in flat]
            for n, array in zip(slots, arrays, strict=True):
                if isinstance(flat[n][0], Tensor):
                    values[n] = torch.from_numpy(np.array(array, copy=flat[n][2] or None))
                elif array != values[n]:
                    values[n] = array.item()
            return [_wide(each) for each in _listed(call(values)) if _is_float(each)]

        result = call([value for value, _, _ in flat])
        outputs = [each for each in _listed(result) if _is_float(each)]
        if not self.rule.active:
            for output in outputs:
                self.set_error(output, None)
            return result
        narrow = [_name(output.dtype) for output in outputs if output.dtype not in _WIDE]
        dtype = max(narrow, key=lambda name: UNIT.get(name, 1), default="float64")
        if narrow and name in ("_to_copy", "convert_element_type", "copy"):
            kind = "pointwise"
        given = [_wide(output) for output in outputs]
        decides = any(each is not None and not _is_float(each) for each in _listed(result))
        op = Step(name, kind, operands, errors, given, run, dtype, decides)
        for output, old, new, error in zip(outputs, given, *self.rule(op), strict=True):
            if new is not old:
                output.copy_(torch.from_numpy(np.asarray(new)))
            self.set_error(output, error)
        return result


@functools.cache
def _is_composite(func: Any) -> bool:
    return bool(func.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd))


@functools.cache
def _roles(func: Any) -> dict[Any, tuple[bool, bool]]:
    """By position and by name: whether an argument is a value, not a size, and if it is written."""
    roles = {}
    for n, argument in enumerate(func._schema.arguments):
        numeric = any(word in str(argument.type) for word in ("number", "Tensor"))
        written = bool(argument.alias_info and argument.alias_info.is_write)
        roles[n] = roles[argument.name] = numeric, written
    return roles


def _flat(func: Any, args: Any, kwargs: Any) -> list[tuple[Any, bool, bool]]:
    """The arguments in the order that `_each` visits them, with their roles."""
    roles = _roles(func)
    named = (*enumerate(args), *kwargs.items())
    return [(each, *roles[key]) for key, value in named for each in _listed(value)]


def _each(change: Callable[[Any], Any], args: Any, kwargs: Any) -> tuple[Any, Any]:
    def visit(value: Any) -> Any:
        return [*map(change, value)] if isinstance(value, list | tuple) else change(value)

    return tuple(map(visit, args)), {key: visit(value) for key, value in kwargs.items()}


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else (value,)


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def _name(dtype: torch.dtype) -> str:
    return str(_PARTS.get(dtype, dtype)).removeprefix("torch.")


def _wide(tensor: Tensor) -> np.ndarray:
    wide = tensor if tensor.dtype in _WIDE else tensor.to(_WIDE[tensor.is_complex()])
    return wide.numpy(force=True)


def _copy(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) else value


def _widened(value: Any, written: bool) -> Any:
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.float64
    return _copy(value) if written else value
