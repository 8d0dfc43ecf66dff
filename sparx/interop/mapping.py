"""How DCLS's parameters relate to ours, for NumPy arrays and torch tensors alike.

This file imports nothing, so that the harness can load it in an interpreter that has only torch.
"""

from typing import Any

NARROWEST = 0.27
"""DCLS's Gaussian has width `abs(SIG) + NARROWEST`."""
FLOORS = {"gauss": NARROWEST, "triangle": 1.0}
"""What it adds to `abs(SIG)`, by our name for the interpolation."""


def mirrored(value: Any, taps: int) -> Any:
    """A delay as a position, or the reverse. Positions run the other way, from the middle."""
    return taps - 1 - taps // 2 - value


def deployed_position(position: Any, taps: int) -> Any:
    """What SNN-delays does to a position before evaluating."""
    return position.round().clip(-(taps // 2), taps // 2)


def as_weight(synapses: Any) -> Any:
    """`[in, out]` or `[count, in, out]` in the layout of `Dcls1d.weight`."""
    return (synapses[None] if synapses.ndim == 2 else synapses).swapaxes(0, 2)


def as_position(synapses: Any) -> Any:
    """The same in the layout of `Dcls1d.P` and `Dcls1d.SIG`."""
    return as_weight(synapses)[None]
