"""The SNN-delays network from real DCLS and SpikingJelly modules.

Its `state_dict` has the keys of the authors' checkpoints.
"""

import itertools
import logging
from collections.abc import Sequence
from typing import Any

import torch
from DCLS.construct.modules import Dcls1d
from torch import Tensor, nn

logging.getLogger("torch._library.triton").setLevel(logging.ERROR)  # it reports having no GPU
from spikingjelly.activation_based import functional, layer, neuron, surrogate  # noqa: E402


class Network(nn.Module):
    """`defect` plants one of the suite's defects. `exact` cancels DCLS's 1e-7 in the normaliser.

    With one tap its layers are plain linear ones.
    """

    def __init__(
        self,
        widths: Sequence[int],
        taps: int,
        dropout: float = 0,
        exact: bool = False,
        defect: str = "",
        tau_ms: float = 10.05,
        learn_tau: bool = False,
    ) -> None:
        super().__init__()
        self.taps, self.exact, self.defect = taps, exact, defect
        self.tau = tau = (tau_ms + 1e-9) / 10
        tau = float(1 / (1 - torch.e ** (-1 / tau))) if defect == "wrong tau convention" else tau
        modules: list[nn.Module] = []
        for n in range(1, len(widths)):
            hidden = n < len(widths) - 1
            cell = (neuron.ParametricLIFNode if learn_tau else neuron.LIFNode)(
                tau,
                decay_input=False,
                v_threshold=1.0 if hidden else 1e9,
                v_reset=None if defect == "subtractive reset" else 0.0,
                surrogate_function=surrogate.ATan(2.0 if defect == "wrong alpha" else 5.0),
                detach_reset=defect != "undetached reset",
                step_mode="m",
                store_v_seq=True,
            )
            if taps == 1:
                synapses = nn.Linear(widths[n - 1], widths[n], bias=False)
            else:
                synapses = Dcls1d(widths[n - 1], widths[n], 1, dilated_kernel_size=taps, bias=False)
                synapses.SIG.requires_grad_(False)
            norm, drop = nn.BatchNorm1d(widths[n]), layer.Dropout(dropout, step_mode="m")
            modules += [synapses, norm, cell, drop] if hidden else [synapses, cell]
        self.model = nn.Sequential(*modules)
        self.synapses: list[Any] = modules[::4]
        self.norms: list[Any] = modules[1:-1:4]
        self.delayed: list[Any] = self.synapses * (taps > 1)
        self.cells: list[Any] = [each for each in modules if isinstance(each, neuron.BaseNode)]
        self.leaks: list[Any] = [cell.w for cell in self.cells] if learn_tau else []
        self.seen: dict[str, Tensor] = {}

    def kept(self, n: int) -> Any:
        """The share of layer `n`'s membrane that survives a step."""
        return 1 - (self.cells[n].w.detach().sigmoid() if self.leaks else 1 / self.tau)

    def forward(self, x: Tensor) -> Tensor:
        """The readout's membrane for `x` `[T, B, in]`. Each layer's values are left in `seen`."""
        functional.reset_net(self)
        for n, synapses in enumerate(self.synapses):
            x, hidden = self._transmit(synapses, x), n < len(self.norms)
            x = (self._normalise(self.norms[n], x) if hidden else x).permute(2, 0, 1)
            cell = self.cells[n]
            spikes = cell(x)
            self.seen |= {f"{n} current": x, f"{n} membrane": cell.v_seq, f"{n} spikes": spikes}
            before = torch.cat([torch.zeros_like(x[:1]), cell.v_seq[:-1]]).detach()
            self.seen[f"{n} charged"] = self.kept(n) * before + x.detach()
            x = self.model[4 * n + 3](spikes) if hidden else cell.v_seq
        return x

    def _transmit(self, synapses: Any, x: Tensor) -> Tensor:
        """The currents, as `[B, out, T]`."""
        if not self.delayed:
            return synapses(x).permute(1, 2, 0)
        padded = nn.functional.pad(x.permute(1, 2, 0), (self.taps - 1, (self.taps - 1) // 2))
        return torch.func.functional_call(synapses, self._corrected(synapses), padded)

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
        self.round_delays()

    def round_delays(self) -> None:
        for synapses in self.delayed:
            synapses.DCK.version = "max"
            synapses.SIG.data.zero_()
            synapses.P.data.round_()
            synapses.clamp_parameters()


def from_state_dict(
    state: dict[str, Any], taps: int, dtype: torch.dtype, **options: Any
) -> Network:
    keys = itertools.takewhile(
        state.__contains__, (f"model.{4 * n}.weight" for n in itertools.count())
    )
    weights, learn_tau = [state[key] for key in keys], any(key.endswith(".w") for key in state)
    taps = taps if "model.0.P" in state else 1
    widths = [weights[0].shape[1], *map(len, weights)]
    network = Network(widths, taps, learn_tau=learn_tau, **options).to(dtype)
    network.load_state_dict({key: torch.as_tensor(v) for key, v in state.items()}, strict=False)
    return network
