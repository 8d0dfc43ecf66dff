"""What the numbers may depend on. It holds no host name, user name or path."""

import functools
import importlib.metadata
import os
import platform
import sys
from pathlib import Path

import loky

_PACKAGES = ("numpy", "jax", "jaxlib", "flax", "torch", "DCLS", "hypothesis")
_SWITCHES = ("XLA_FLAGS", "ATEN_CPU_CAPABILITY", "ONEDNN_MAX_CPU_ISA")


@functools.cache
def processor() -> str:
    """The CPU's model."""
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().partition("\n\n")[0].splitlines() if listing.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (n.partition(":") for n in lines)}
    if "model name" in facts and "cpu family" in facts:
        return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']})"
    return platform.processor() or platform.machine()


def describe() -> dict[str, str]:
    """This process, once its subjects are loaded."""
    facts = {
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": processor(),
        "threads": str(loky.cpu_count()),
    }
    facts |= {name: importlib.metadata.version(name) for name in _PACKAGES if name in sys.modules}
    if jax := sys.modules.get("jax"):
        facts["jax device"] = jax.devices()[0].device_kind
        facts["jax matmul precision"] = str(jax.config.jax_default_matmul_precision)
    if torch := sys.modules.get("torch"):
        facts["instruction set"] = torch.backends.cpu.get_cpu_capability()
        facts["torch device"] = torch.get_default_device().type
        facts["torch matmul precision"] = torch.get_float32_matmul_precision()
    for name in _SWITCHES:
        words = [w for w in os.environ.get(name, "").split() if "/" not in w and "\\" not in w]
        if words:
            facts[name] = " ".join(words)
    return facts


def differences(before: dict[str, str], after: dict[str, str]) -> list[str]:
    """One line for each fact that changed."""
    return [
        f"{name}: {before.get(name, 'absent')} -> {after.get(name, 'absent')}"
        for name in dict.fromkeys([*before, *after])
        if before.get(name) != after.get(name)
    ]
