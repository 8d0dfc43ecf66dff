"""All that decides a run, apart from its data."""

import dataclasses
import math
from typing import Any, Literal, get_args

from sparx import paper
from sparx.conv.routes import METHODS, Method
from sparx.interop.mapping import NARROWEST
from sparx.models import SpikingMLP
from sparx.nn.arguments import require_choice
from sparx.nn.parameters import DELAY_TYPES, DelayType
from sparx.train import recipe

Delays = Literal["learned", "fixed", "none"]

ABLATIONS: dict[str, dict[str, Any]] = {
    "full": {},
    "no-delays": {"delays": "none"},
    "fixed-delays": {"delays": "fixed"},
    "constant-width": {"constant_width": True},
    "sparse": {"sparsity": 0.96},
    "learned-tau": {"learn_tau": True},
}
"""What each changes in the settings."""


@dataclasses.dataclass(frozen=True)
class Settings:
    """The defaults are the paper's for SHD.

    Attributes:
        hidden: The hidden layers' widths.
        taps: The number of lags, which is one more than the longest delay.
        method: How delayed layers are evaluated, as in `DelayedDense`.
        tau_ms: The time constant of every neuron.
        step_ms: The length of a step, which turns `tau_ms` into steps.
        alpha: The sharpness of the spike's surrogate slope.
        weight_rate: The peak learning rate of everything but the delays.
        delay_rate: The first learning rate of the delays.
        weight_decay: L2, added to the gradient of the weights and of a learned tau.
        first_sigma: The first width, by default `taps // 2 + 0.27`.
        last_sigma: The width from a quarter of the epochs on.
        constant_width: Whether the width is `last_sigma` throughout.
        delays: `"fixed"` rounds them at the start and trains the deployed layers. `"none"` has
            plain dense layers.
        delay_type: As in `DelayedDense`.
        sparsity: The chance that a synapse is left out.
        learn_tau: Whether each layer learns a time constant, starting from `tau_ms`.
    """

    hidden: tuple[int, ...] = paper.SHD.hidden
    taps: int = paper.SHD.taps
    epochs: int = paper.SHD.epochs
    batch: int = paper.SHD.batch
    dropout: float = paper.SHD.dropout
    seed: int = 0
    method: Method = "auto"
    tau_ms: float = paper.SHD.tau_ms
    step_ms: float = paper.STEP_MS
    alpha: float = paper.ALPHA
    weight_rate: float = paper.WEIGHT_RATE
    delay_rate: float = paper.DELAY_RATE
    weight_decay: float = paper.WEIGHT_DECAY
    first_sigma: float | None = None
    last_sigma: float = paper.LAST_SIGMA
    constant_width: bool = False
    delays: Delays = "learned"
    delay_type: DelayType = "synaptic"
    sparsity: float = 0.0
    learn_tau: bool = False

    def __post_init__(self) -> None:
        least = {"taps": 2, "epochs": 1, "batch": 1, "seed": 0}
        for name, bound in (least | {"weight_rate": 0, "delay_rate": 0, "weight_decay": 0}).items():
            if not getattr(self, name) >= bound:
                raise ValueError(f"{name} must be at least {bound}, not {getattr(self, name)}")
            if getattr(self, name) >= 2**63:
                raise ValueError(f"{name} must be below 2**63, not {getattr(self, name)}")
        if self.tau_ms < self.step_ms:
            raise ValueError(
                f"tau_ms ({self.tau_ms:g}) must be at least step_ms ({self.step_ms:g})"
            )
        above = dict.fromkeys(("step_ms", "alpha", "tau_ms"), 0.0)
        for name, low in (above | dict.fromkeys(("first_sigma", "last_sigma"), NARROWEST)).items():
            if (value := getattr(self, name)) is not None and not low < value < math.inf:
                raise ValueError(f"{name} must be finite and above {low:g}, not {value}")
        for name in ("dropout", "sparsity"):
            if not 0 <= getattr(self, name) < 1:
                raise ValueError(f"{name} must be from 0 to below 1, not {getattr(self, name)}")
        require_choice("method", self.method, METHODS)
        require_choice("delays", self.delays, get_args(Delays))
        require_choice("delay_type", self.delay_type, DELAY_TYPES)

    @classmethod
    def of(cls, recipe: str = "shd", ablation: str = "full", **changes: Any) -> "Settings":
        """The paper's settings for `"shd"` or `"ssc"`, then one of `ABLATIONS`, then `changes`."""
        found = paper.recipe(recipe)._asdict()
        if recipe.lower() == "gsc":
            raise ValueError(
                "the recipe gsc only loads checkpoints, since its audio front end is not part of "
                "sparx; ssc has the same network, for 60 epochs in place of 100"
            )
        require_choice("ablation", ablation.lower(), [*ABLATIONS])
        del found["classes"]  # the recordings tell
        return cls(**found | ABLATIONS[ablation.lower()] | changes)

    def network(self, classes: int, **changes: Any) -> SpikingMLP:
        """The SNN-delays network with these settings."""
        shared = ("dropout", "method", "alpha", "delay_type", "sparsity", "learn_tau")
        return SpikingMLP.snn_delays(
            self.hidden,
            classes,
            1 if self.delays == "none" else self.taps,
            tau_ms=self.tau_ms * (paper.STEP_MS / self.step_ms),
            **{name: getattr(self, name) for name in shared} | changes,
        )

    def rates(self, epoch: int) -> recipe.Rates:
        """The width and the learning rates in an epoch, counted from 0."""
        now = recipe.rates(
            epoch,
            self.epochs,
            self.taps,
            weight_rate=self.weight_rate,
            delay_rate=self.delay_rate,
            first_sigma=self.last_sigma if self.constant_width else self.first_sigma,
            last_sigma=self.last_sigma,
        )._replace(decay=self.weight_decay)
        return now if self.delays == "learned" else now._replace(sigma=0.0, delays=0.0)
