"""Files other than case files that `fidelity compare` takes, and the options that go with them."""

import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fidelity import suites
from fidelity.backends.call import Place
from fidelity.errors import CannotJudge


def reader(
    file: Path,
    other_subject: bool,
    *,
    inputs: Annotated[
        Path | None,
        Option(metavar="FILE", help="For a checkpoint: SHD-format HDF5, or .npz with x."),
    ] = None,
    recipe: Annotated[
        str | None, Option(metavar="NAME", help="For a checkpoint: shd, ssc or gsc.")
    ] = None,
    taps: Annotated[
        int | None, Option(metavar="K", help="For a checkpoint: its kernel's length.")
    ] = None,
    tau_ms: Annotated[
        float | None, Option(metavar="MS", help="For a checkpoint: its neurons' time constant.")
    ] = None,
    binning: Annotated[
        str | None, Option(metavar="NAME", help="For a checkpoint: fixed, events or spikingjelly.")
    ] = None,
) -> Callable[[Place], Any] | None:
    """What a worker calls to get the `SuiteRun` of `file`, or None if that is a case file."""
    if not inputs and file.suffix.lower() not in (".pt", ".pth", ".ckpt"):
        return None
    if not inputs or other_subject:
        raise CannotJudge("a checkpoint takes --inputs FILE, and no --subject or --python")
    suites.require("snn-delays")
    name = "fidelity.suites.snn_delays.checkpoint:compare"  # which imports both frameworks
    return lambda place: pkgutil.resolve_name(name)(
        file, Path(inputs), place, taps, recipe, tau_ms, binning
    )
