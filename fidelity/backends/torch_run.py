"""Differentiate a torch function."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

from fidelity.backends.call import DEVICES, Answer, Call, Place, require_outputs
from fidelity.errors import CannotJudge

AFTERWARDS: ContextVar[ExitStack] = ContextVar("afterwards")
"""What a function that is being differentiated wants undone, once its backward pass is over."""


def tensors_of(call: Call) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]:
    """Copies, so that a function cannot change its case. `differentiate` copies those it varies."""

    def to_tensor(array: np.ndarray, shared: bool = False) -> torch.Tensor:
        if array.dtype.kind == "V":  # bfloat16
            return torch.from_numpy(array.astype(np.float32)).bfloat16()
        usable = array.flags.writeable and array.flags.c_contiguous and array.size > 2**16
        return torch.from_numpy(array if shared and usable else array.copy())

    varied = set(call.differentiated)
    tensors = {path: to_tensor(array, path in varied) for path, array in call.arrays.items()}
    return tensors, {path: to_tensor(array) for path, array in call.cotangents.items()}


def to_array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        import ml_dtypes

        return tensor.float().numpy(force=True).astype(ml_dtypes.bfloat16)
    return tensor.numpy(force=True)


def device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        build = "" if torch.version.cuda else f" (torch {torch.__version__} is built without it)"
        raise CannotJudge(f"torch finds no cuda device here{build}")
    return torch.device(name)


def describe(name: str) -> str:
    gpu = torch.cuda.get_device_name(device(name))
    return f"{gpu}, CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"


@contextmanager
def placed(place: Place) -> Iterator[None]:
    """Tensors that the function makes go to the device too. The caller's settings come back."""
    with ExitStack() as undo:
        if place.device != "cpu" or torch.get_default_device().type != "cpu":
            undo.enter_context(device(place.device))
        if place == ("cuda", "highest"):
            _without_tf32(undo)
        yield


def _without_tf32(undo: ExitStack) -> None:
    """Only what is on is changed, and by the older settings where the caller has kept to those.

    Once the two kinds are mixed, torch raises whenever an older one is read.
    """

    def change(owner: Any, name: str, on: object, off: object) -> None:
        with suppress(RuntimeError):
            if getattr(owner, name) == on:
                setattr(owner, name, off)
                undo.callback(setattr, owner, name, on)

    cudnn: Any = torch.backends.cudnn
    change(torch.backends, "fp32_precision", "tf32", "ieee")
    change(cudnn, "allow_tf32", True, False)
    with suppress(RuntimeError):
        if (level := torch.get_float32_matmul_precision()) != "highest":
            torch.set_float32_matmul_precision("highest")
            undo.callback(torch.set_float32_matmul_precision, level)
    for owner in (cudnn, torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn):
        change(owner, "fp32_precision", "tf32", "ieee")


@contextmanager
def _undoing() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(AFTERWARDS.reset, AFTERWARDS.set(stack))
        yield


@_undoing()
def differentiate(
    function: Callable[..., Any],
    call: Call,
    tensors: Mapping[str, torch.Tensor],
    cotangents: Mapping[str, torch.Tensor],
) -> tuple[dict[str, torch.Tensor], tuple[str, ...]]:
    """The values, and what `Answer.detached` is."""
    with torch.enable_grad():
        varied = [tensors[path].requires_grad_() for path in call.differentiated]
        # Clones, since torch lets no function write into a leaf.
        clones = {path: tensors[path].clone() for path in call.differentiated}
        origins = {clone.grad_fn for clone in clones.values()}
        outputs = call.apply(function, {**tensors, **clones}, torch.as_tensor)
        del clones
    require_outputs(outputs, torch.Tensor, cotangents)
    if varied and not cotangents:
        return outputs, tuple(p for p, each in outputs.items() if not _follows(each, origins))
    live = [path for path in cotangents if outputs[path].requires_grad]
    if live and varied:
        ends, seeds = ([each[path] for path in live] for each in (outputs, cotangents))
        gradients = torch.autograd.grad(ends, varied, seeds, materialize_grads=True)
    else:
        gradients = tuple(map(torch.zeros_like, varied))
    return outputs | {
        p: g.to_dense() for p, g in zip(call.differentiated, gradients, strict=True)
    }, ()


def _follows(output: torch.Tensor, origins: set[Any]) -> bool:
    """Whether autograd leads from `output` back to an input."""
    if output.grad_fn in origins and output._version:  # written under no_grad, as by an optimiser
        return False
    waiting, seen = [output.grad_fn], {None}
    while waiting:
        if (step := waiting.pop()) in origins:
            return True
        if step not in seen:
            seen.add(step)  # type: ignore[arg-type]
            waiting += [each for each, _ in step.next_functions]  # type: ignore[union-attr]
    return False


@contextmanager
def refusing_autocast() -> Iterator[None]:
    """Autocast leaves float64 alone, so a lifted run would not show what it rounds."""

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if any(map(torch.is_autocast_enabled, DEVICES)):
                raise CannotJudge(
                    "the reference runs under autocast; cast its weights and inputs instead"
                )
            return func(*args, **kwargs or {})

    with Watching():
        yield


@torch.inference_mode(False)
def run(function: Callable[..., Any], call: Call) -> Answer:
    tensors, cotangents = tensors_of(call)
    for each in (tensors, cotangents) if call.place.device != "cpu" else ():
        each.update({path: tensor.to(device(call.place.device)) for path, tensor in each.items()})
    with placed(call.place):
        values, detached = differentiate(function, call, tensors, cotangents)
    return Answer({path: to_array(value) for path, value in values.items()}, detached=detached)
