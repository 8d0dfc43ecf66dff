"""The SNN-delays network from real DCLS and SpikingJelly modules, with torch's own optimisers.

Its `state_dict` has the keys of the authors' checkpoints.
"""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from DCLS.construct.modules import Dcls1d
from torch import Tensor, nn

logging.getLogger("torch._library.triton").setLevel(logging.ERROR)  # it reports having no GPU
from spikingjelly.activation_based import functional, layer, neuron, surrogate  # noqa: E402


class Network(nn.Module):
    """`defect` plants one of the suite's defects. `exact` cancels DCLS's 1e-7 in the normaliser."""

    def __init__(
        self,
        widths: Sequence[int],
        taps: int,
        dropout: float = 0,
        exact: bool = False,
        defect: str = "",
        tau_ms: float = 10.05,
    ) -> None:
        super().__init__()
        self.taps, self.exact, self.defect = taps, exact, defect
        self.tau = tau = (tau_ms + 1e-9) / 10
        modules: list[nn.Module] = []
        for n in range(1, len(widths)):
            hidden = n < len(widths) - 1
            cell = neuron.LIFNode(
                tau=float(1 / (1 - torch.e ** (-1 / tau)))
                if defect == "wrong tau convention"
                else tau,
                decay_input=False,
                v_threshold=1.0 if hidden else 1e9,
                v_reset=None if defect == "subtractive reset" else 0.0,
                surrogate_function=surrogate.ATan(2.0 if defect == "wrong alpha" else 5.0),
                detach_reset=defect != "undetached reset",
                step_mode="m",
                store_v_seq=True,
            )
            synapses = Dcls1d(widths[n - 1], widths[n], 1, dilated_kernel_size=taps, bias=False)
            synapses.SIG.requires_grad_(False)
            norm, drop = nn.BatchNorm1d(widths[n]), layer.Dropout(dropout, step_mode="m")
            modules += [synapses, norm, cell, drop] if hidden else [synapses, cell]
        self.model = nn.Sequential(*modules)
        self.synapses: list[Any] = modules[::4]
        self.norms: list[Any] = modules[1:-1:4]
        self.seen: dict[str, Tensor] = {}

    def forward(self, x: Tensor) -> Tensor:
        """The readout's membrane for `x` `[T, B, in]`. Each layer's values are left in `seen`."""
        functional.reset_net(self)
        for n, synapses in enumerate(self.synapses):
            padded = nn.functional.pad(x.permute(1, 2, 0), (self.taps - 1, (self.taps - 1) // 2))
            x = torch.func.functional_call(synapses, self._corrected(synapses), padded)
            hidden = n < len(self.norms)
            x = (self._normalise(self.norms[n], x) if hidden else x).permute(2, 0, 1)
            cell: Any = self.model[4 * n + 1 + hidden]
            spikes = cell(x)
            self.seen |= {f"{n} current": x, f"{n} membrane": cell.v_seq, f"{n} spikes": spikes}
            before = torch.cat([torch.zeros_like(x[:1]), cell.v_seq[:-1]]).detach()
            self.seen[f"{n} charged"] = (1 - 1 / self.tau) * before + x.detach()
            x = self.model[4 * n + 3](spikes) if hidden else cell.v_seq
        return x

    def _normalise(self, norm: Any, x: Tensor) -> Tensor:
        y = norm(x)
        if self.defect == "biased running variance" and self.training:
            norm.running_var.data -= 0.1 * x.detach().var((0, 2)) / (x.numel() / x.shape[1])
        return y

    def _corrected(self, synapses: Any) -> dict[str, Tensor]:
        if not self.exact:
            return {}
        ones = torch.ones_like(synapses.weight)
        return {
            "weight": synapses.weight / synapses.DCK(ones, synapses.P, synapses.SIG).sum(2, True)
        }

    def deploy(self) -> None:
        self.eval()
        for synapses in self.synapses:
            synapses.DCK.version = "max"
            synapses.SIG.data.zero_()
            synapses.P.data.round_()
            synapses.clamp_parameters()


def loss_of(membrane: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(membrane.softmax(2).sum(0), labels)


class Trainer:
    """The authors' optimisers and schedules."""

    def __init__(self, network: Network, epochs: int) -> None:
        self.network, self.epochs, self.epoch = network, epochs, 0
        groups: list[dict[str, Any]] = [
            {"params": [s.weight for s in network.synapses], "weight_decay": 1e-5},
            {"params": [p for norm in network.norms for p in norm.parameters()]},
        ]
        decoupled = network.defect == "decoupled weight decay"
        weights = torch.optim.Adam(groups, decoupled_weight_decay=decoupled)
        delays = torch.optim.Adam([s.P for s in network.synapses], 0.1)
        cycles = network.defect != "fixed beta1"
        self.optimisers = weights, delays
        self.schedules = (
            torch.optim.lr_scheduler.OneCycleLR(weights, 5e-3, epochs, cycle_momentum=cycles),
            torch.optim.lr_scheduler.CosineAnnealingLR(delays, epochs),
        )
        for synapses in network.synapses:
            synapses.SIG.data.fill_(network.taps // 2)

    def step(self, x: Tensor, labels: Tensor) -> Tensor:
        self.network.zero_grad()
        loss = loss_of(self.network(x), labels)
        loss.backward()
        for optimiser in self.optimisers:
            optimiser.step()
        for synapses in self.network.synapses:
            synapses.clamp_parameters()
        return loss

    def end_epoch(self) -> None:
        self.epoch += 1
        for schedule in self.schedules if self.epoch < self.epochs else ():
            schedule.step()
        quarter = self.epochs // 4
        for synapses in self.network.synapses if self.epoch <= quarter else ():
            synapses.SIG.data *= (0.23 / (self.network.taps // 2)) ** (1 / quarter)


def from_state_dict(
    state: dict[str, Any], taps: int, dtype: torch.dtype, **options: Any
) -> Network:
    weights = [state[f"model.{4 * n}.weight"] for n in range(sum(k.endswith(".P") for k in state))]
    network = Network([weights[0].shape[1], *map(len, weights)], taps, **options).to(dtype)
    network.load_state_dict({key: torch.as_tensor(v) for key, v in state.items()}, strict=False)
    return network


def lock_step(
    x: Tensor,
    labels: Tensor,
    *layers: Tensor,
    taps: int,
    epochs: int,
    learns: bool,
    defect: str = "",
    widened: float = 1,
) -> dict[str, Tensor]:
    """Train on each of `x`'s batches in turn, one to an epoch. `layers` are kernels and delays.

    Unless it `learns`, the rates are 0, and only sigma and the running statistics change.
    """
    middle, state = taps - 1 - taps // 2, {}
    for n, (kernel, delay) in enumerate(zip(layers[::2], layers[1::2], strict=True)):
        state[f"model.{4 * n}.weight"] = kernel.T[:, :, None]
        state[f"model.{4 * n}.P"] = (middle - delay).T[None, :, :, None]
    network = from_state_dict(state, taps, x.dtype, exact=True, defect=defect)
    trainer, history = Trainer(network, epochs), []
    for synapses in network.synapses:
        synapses.SIG.data *= widened
    for batch, targets in zip(x, labels, strict=True):
        for group in () if learns else (g for o in trainer.optimisers for g in o.param_groups):
            group["lr"] = 0
        seen = {"loss": trainer.step(batch, targets)} | network.seen
        for n, s in enumerate(network.synapses):
            seen |= {
                f"{n} weights": s.weight[:, :, 0].T,
                f"{n} weight gradient": s.weight.grad[:, :, 0].T,
            }
            seen |= {
                f"{n} delays": middle - s.P[0, :, :, 0].T,
                f"{n} delay gradient": -s.P.grad[0, :, :, 0].T,
            }
        for n, norm in enumerate(network.norms):
            seen[f"{n} norm"] = torch.stack([norm.weight, norm.bias])
            seen[f"{n} norm gradient"] = torch.stack([norm.weight.grad, norm.bias.grad])
            seen[f"{n} buffers"] = torch.stack([norm.running_mean, norm.running_var])
        history.append({name: value.detach().clone() for name, value in seen.items()})
        trainer.end_epoch()
    return {name: torch.stack([seen[name] for seen in history]) for name in history[0]}
