"""What the numbers may depend on. It holds no host name, user name or path."""

import functools
import importlib.metadata
import os
import platform
import subprocess
from pathlib import Path

import loky

from fidelity.suite import Suite

_SWITCHES = ("XLA_FLAGS", "NVIDIA_TF32_OVERRIDE", "ATEN_CPU_CAPABILITY", "ONEDNN_MAX_CPU_ISA")


@functools.cache
def processor() -> str:
    """The CPU's model."""
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().partition("\n\n")[0].splitlines() if listing.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (n.partition(":") for n in lines)}
    if "model name" in facts and "cpu family" in facts:
        return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']})"
    if "CPU part" in facts:
        return (
            f"{platform.machine()} (maker {facts.get('CPU implementer')}, part {facts['CPU part']})"
        )
    if platform.system() == "Darwin":
        return subprocess.getoutput("/usr/sbin/sysctl -n machdep.cpu.brand_string")
    return platform.processor() or platform.machine()


def describe(suite: Suite) -> dict[str, str]:
    """This machine, and the interpreters that the subjects have been loaded in."""
    facts = {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": processor(),
        "threads": str(loky.cpu_count()),
        "hypothesis": importlib.metadata.version("hypothesis"),
    }
    # Where two interpreters differ, the other one is the news.
    for subject in sorted(suite.subjects, key=lambda subject: subject.python is not None):
        facts |= subject.facts(suite.libraries, suite.place.device)
        facts |= {"other interpreter": subject.name} if subject.python else {}
    for name in _SWITCHES:
        words = [w for w in os.environ.get(name, "").split() if "/" not in w and "\\" not in w]
        if words:
            facts[name] = " ".join(words)
    return facts


def same_machine(before: dict[str, str], after: dict[str, str]) -> bool:
    """In all that decides the order of a sum, apart from the libraries' versions."""
    names = ("cpu", "threads", "instruction set", *_SWITCHES)
    devices = [name for name in before if name.endswith(" device")]
    return all(before.get(name) == after.get(name) for name in (*names, *devices))


def differences(before: dict[str, str], after: dict[str, str]) -> list[str]:
    """One line for each fact that changed. A library that only one run loaded is no change."""
    return [
        f"{name}: {before.get(name, 'absent')} -> {after.get(name, 'absent')}"
        for name in dict.fromkeys([*before, *after])
        if before.get(name) != after.get(name)
        and (name in (*_SWITCHES, "other interpreter") or (name in before and name in after))
    ]
