"""The authors' training of that network, with torch's own optimisers and schedules."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fidelity.suites.snn_delays.torch_network import Network, from_state_dict


def loss_of(membrane: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(membrane.softmax(2).sum(0), labels)


class Trainer:
    """`masks` are `[in, out]`, one for each layer."""

    def __init__(
        self, network: Network, epochs: int, ablation: str = "", masks: Sequence[Tensor] = ()
    ) -> None:
        self.network, self.epochs, self.epoch, self.masks = network, epochs, 0, masks
        self.narrows = ablation != "constant-width" or network.defect == "width narrows anyway"
        leaks = network.leaks * (network.defect != "tau is not learned")
        groups: list[dict[str, Any]] = [
            {"params": [s.weight for s in network.synapses] + leaks, "weight_decay": 1e-5},
            {"params": [p for norm in network.norms for p in norm.parameters()]},
        ]
        decoupled = network.defect == "decoupled weight decay"
        weights = torch.optim.Adam(groups, decoupled_weight_decay=decoupled)
        delays = torch.optim.Adam([{"params": [s.P for s in network.delayed]}], 0.1)
        cycles = network.defect != "fixed beta1"
        self.optimisers = weights, delays
        self.schedules = (
            torch.optim.lr_scheduler.OneCycleLR(weights, 5e-3, epochs, cycle_momentum=cycles),
            torch.optim.lr_scheduler.CosineAnnealingLR(delays, epochs),
        )
        for synapses in network.delayed:
            synapses.SIG.data.fill_(0.23 if ablation == "constant-width" else network.taps // 2)
            synapses.P.requires_grad_(ablation != "fixed-delays")
        if ablation == "fixed-delays":
            network.round_delays()
        self._prune()

    def _prune(self) -> None:
        for synapses, mask in zip(self.network.synapses, self.masks, strict=False):
            synapses.weight.data *= mask.T.reshape(synapses.weight.shape)

    def step(self, x: Tensor, labels: Tensor) -> Tensor:
        self.network.zero_grad()
        loss = loss_of(self.network(x), labels)
        loss.backward()
        for optimiser in self.optimisers:
            optimiser.step()
        for synapses in self.network.delayed:
            synapses.clamp_parameters()
        if self.network.defect != "masked weights grow back":
            self._prune()
        return loss

    def end_epoch(self) -> None:
        self.epoch += 1
        for schedule in self.schedules if self.epoch < self.epochs else ():
            schedule.step()
        quarter = self.epochs // 4
        for synapses in self.network.delayed if self.epoch <= quarter and self.narrows else ():
            synapses.SIG.data *= (0.23 / (self.network.taps // 2)) ** (1 / quarter)


def lock_step(
    x: Tensor,
    labels: Tensor,
    layers: Sequence[dict[str, Tensor]],
    *,
    taps: int,
    epochs: int,
    mode: str,
    defect: str = "",
    widened: float = 1,
) -> dict[str, Tensor]:
    """Train on each of `x`'s batches in turn, one to an epoch.

    In the mode `default` the rates are 0, and only sigma and the running statistics change.
    """
    middle, tau_ms, state = taps - 1 - taps // 2, 15 if mode == "ssc" else 10.05, {}
    for n, layer in enumerate(layers):
        state[f"model.{4 * n}.weight"] = layer["kernel"].T
        if mode != "no-delays":
            state[f"model.{4 * n}.weight"] = layer["kernel"].T[:, :, None]
            state[f"model.{4 * n}.P"] = (middle - layer["delay"]).T[None, :, :, None]
        if mode == "learned-tau":  # SpikingJelly would round its first value to float32
            first = x.new_tensor(-math.log((tau_ms + 1e-9) / 10 - 1))
            state[f"model.{4 * n + 1 + (n < len(layers) - 1)}.w"] = first * widened
    network = from_state_dict(state, taps, x.dtype, exact=True, defect=defect, tau_ms=tau_ms)
    masks = [layer["mask"] for layer in layers if "mask" in layer]
    trainer, history = Trainer(network, epochs, mode, masks), []
    for synapses in network.delayed:
        synapses.SIG.data *= widened
    for batch, targets in zip(x, labels, strict=True):
        for group in (g for o in trainer.optimisers for g in o.param_groups if mode == "default"):
            group["lr"] = 0
        seen = {"loss": trainer.step(batch, targets)} | network.seen | _learned(network, middle)
        for n, mask in enumerate(masks):  # they clear a weight after its step, and we its gradient
            seen[f"{n} weight gradient"] = seen[f"{n} weight gradient"] * mask
        history.append({name: value.detach().clone() for name, value in seen.items()})
        trainer.end_epoch()
    return {name: torch.stack([seen[name] for seen in history]) for name in history[0]}


def _learned(network: Network, middle: int) -> dict[str, Tensor]:
    """Each parameter and its gradient, in our layout."""
    seen = {}
    for n, s in enumerate(network.synapses):
        seen[f"{n} weights"] = s.weight.flatten(1).T
        seen[f"{n} weight gradient"] = s.weight.grad.flatten(1).T
    for n, s in enumerate(network.delayed):
        seen[f"{n} delays"] = middle - s.P[0, :, :, 0].T
        seen |= {f"{n} delay gradient": -s.P.grad[0, :, :, 0].T} if s.P.requires_grad else {}
    for n, leak in enumerate(network.leaks):
        seen |= {f"{n} leak": leak, f"{n} leak gradient": leak.grad}
    for n, norm in enumerate(network.norms):
        seen[f"{n} norm"] = torch.stack([norm.weight, norm.bias])
        seen[f"{n} norm gradient"] = torch.stack([norm.weight.grad, norm.bias.grad])
        seen[f"{n} buffers"] = torch.stack([norm.running_mean, norm.running_var])
    return seen
