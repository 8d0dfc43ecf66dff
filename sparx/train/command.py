"""The `sparx-train` command."""

import dataclasses
import functools
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import jax
import pooch
import typer
from rich.console import Console
from rich.progress import Progress

from sparx import datasets
from sparx.conv.routes import Method
from sparx.datasets import Binning, Recordings
from sparx.nn.parameters import DelayType
from sparx.train import summary
from sparx.train.checkpoints import Epoch, best_epoch
from sparx.train.loop import fit
from sparx.train.settings import ABLATIONS, Delays, Settings

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
MOST_SEEDS = 1000


def _says(text: str) -> Any:
    return typer.Option(help=text, case_sensitive=False)


@app.command()
def train(
    context: typer.Context,
    out: Annotated[Path, _says("The run's folder. A run already there is resumed.")],
    recipe: Annotated[str, _says("shd or ssc: the settings, and the default data.")] = "shd",
    train: Annotated[Path | None, _says("HDF5, plain or gzipped.")] = None,
    test: Annotated[Path | None, _says("Evaluated after every epoch.")] = None,
    valid: Annotated[Path | None, _says("The best epoch is chosen on these recordings.")] = None,
    valid_share: Annotated[float | None, _says("Or on this share of --train, held out.")] = None,
    ablation: Annotated[str, _says(f"Any of {', '.join(ABLATIONS)}; or all.")] = "full",
    seed: Annotated[int | None, _says("By default 0.")] = None,
    seeds: Annotated[int | None, _says("Train this many, counting up from --seed.")] = None,
    hidden: Annotated[str | None, _says("The hidden layers' widths, such as 256,256.")] = None,
    taps: Annotated[int | None, _says("One more than the longest delay.")] = None,
    tau_ms: Annotated[float | None, _says("The neurons' time constant.")] = None,
    alpha: Annotated[float | None, _says("The sharpness of the surrogate slope.")] = None,
    dropout: float | None = None,
    epochs: int | None = None,
    batch: int | None = None,
    weight_rate: Annotated[float | None, _says("The weights' peak learning rate.")] = None,
    delay_rate: Annotated[float | None, _says("The delays' first learning rate.")] = None,
    weight_decay: float | None = None,
    first_sigma: Annotated[float | None, _says("The Gaussian's first width, in steps.")] = None,
    last_sigma: Annotated[float | None, _says("Its width after a quarter of the run.")] = None,
    constant_width: Annotated[bool | None, _says("Use the last width throughout.")] = None,
    delays: Annotated[Delays | None, _says("Fixed ones are random.")] = None,
    delay_type: Annotated[DelayType | None, _says("Which synapses share a delay.")] = None,
    sparsity: Annotated[float | None, _says("The chance that a synapse is left out.")] = None,
    learn_tau: Annotated[bool | None, _says("Learn a time constant for each layer.")] = None,
    binning: Annotated[
        Binning, _says("events is the paper's, and spikingjelly that of its 2.0.0.")
    ] = "fixed",
    step_ms: Annotated[float | None, _says("The length of a step, by default 10.")] = None,
    pool: Annotated[int, _says("How many neighbouring channels are summed.")] = 5,
    method: Annotated[Method | None, _says("How delayed layers are evaluated.")] = None,
) -> None:
    """Train the SNN-delays network on recordings in SHD's format.

    A setting that is not given is the recipe's.
    """
    names = [field.name for field in dataclasses.fields(Settings)]
    changes = {name: value for name in names if (value := context.params[name]) is not None}
    runs = _runs(recipe, ablation, changes | ({} if hidden is None else _widths(hidden)))
    if seeds is not None and not 1 <= seeds <= MOST_SEEDS:
        raise ValueError(f"--seeds is a count, from 1 to {MOST_SEEDS:,}, not {seeds}")
    keep_compilations()
    one = next(iter(runs.values()))
    files = _files(recipe.lower(), train, valid, test, valid_share)
    read = functools.partial(datasets.read_shd, binning=binning, step_ms=one.step_ms, pool=pool)
    data = {name: read(file) for name, file in files.items()}
    if valid_share is not None:
        data["train"], data["valid"] = data["train"].split(valid_share)
    if seeds is None and len(runs) == 1:
        _fit(data, out, one)
        return
    folders = {}
    for name, settings in runs.items():
        for each in range(one.seed, one.seed + (seeds or 1)):
            print(f"{name}, seed {each}", flush=True)
            folders[name] = out / name / f"seed-{each}"
            _fit(data, folders[name], dataclasses.replace(settings, seed=each))
        jax.clear_caches()  # the next network shares no compilation with this one
    logs = summary.gathered(out, folders)
    summary.write(out, logs)
    print(f"\n{summary.table(logs)}", end="")


def _widths(hidden: str) -> dict[str, Any]:
    widths = hidden.replace(",", " ").split()
    if not all(width.isdecimal() and int(width) for width in widths):
        raise ValueError(f"--hidden takes widths such as 256,256, not {hidden!r}")
    return {"hidden": tuple(map(int, widths))}


def _runs(recipe: str, ablation: str, changes: dict[str, Any]) -> dict[str, Settings]:
    """By ablation. An option that an ablation sets is for that one alone."""
    names = re.split(r"[,\s]+", ablation.strip(", ").lower().replace("_", "-"))
    names = [*ABLATIONS] if names == ["all"] else names
    own = {key for name in names for key in ABLATIONS.get(name, {})}
    if clash := sorted(own & changes.keys() - {"sparsity"}):
        raise ValueError(f"--ablation {ablation} already sets --{clash[0].replace('_', '-')}")
    shared = {key: value for key, value in changes.items() if key not in own}
    return {n: Settings.of(recipe, n, **changes if n == "sparse" else shared) for n in names}


def _files(
    recipe: str, train: Path | None, valid: Path | None, test: Path | None, share: float | None
) -> dict[str, Path]:
    if (train is None) != (test is None):
        raise ValueError(f"give both --train and --test, or neither to download {recipe.upper()}")
    if valid and share is not None:
        raise ValueError("give --valid or --valid-share, not both")
    if train and test:
        return {"train": train, "test": test} | ({"valid": valid} if valid else {})
    download = datasets.download_ssc if recipe == "ssc" else datasets.download_shd
    splits = ["train", "test"] + ["valid"] * (recipe == "ssc" and not valid and share is None)
    return {split: download(split) for split in splits} | ({"valid": valid} if valid else {})


def _fit(data: dict[str, Recordings], folder: Path, settings: Settings) -> None:
    def report(row: Epoch) -> None:
        scores = [
            f"{k} {row[f'{k}_accuracy']:.2%}" for k in ("train", "valid", "test") if k in data
        ]
        words = [f"epoch {row['epoch']}/{settings.epochs}", f"loss {row['train_loss']:.4f}"]
        print("  ".join([*words, *scores, f"{row['seconds']:.1f} s"]), flush=True)

    console = Console()
    with Progress(console=console, transient=True, disable=not console.is_interactive) as bar:
        task = bar.add_task("training", total=None)
        log = fit(
            data["train"],
            data["test"],
            folder,
            settings,
            valid=data.get("valid"),
            on_batch=lambda done, total: bar.update(task, completed=done, total=total),
            on_epoch=report,
        )
    row = best_epoch(log)
    result = f"test accuracy {row['test_accuracy']:.2%}"
    chosen = f"{result} in epoch {row['epoch']}, the best on the validation set"
    print(f"{chosen if 'valid' in data else f'final {result}'}; the model is {folder / 'model.pt'}")


def keep_compilations() -> None:
    """On an accelerator, where they are slow, unless the user has chosen a folder for them."""
    if jax.default_backend() != "cpu" and not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(pooch.os_cache("sparx") / "xla"))


def main() -> None:
    try:
        app()
    except (ValueError, OSError) as error:
        print(f"sparx-train: {error}", file=sys.stderr)
        sys.exit(2)
