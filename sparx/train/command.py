"""The `sparx-train` command."""

import sys
from pathlib import Path
from typing import Annotated

import jax
import pooch
import typer
from rich.console import Console
from rich.progress import Progress

from sparx.conv.routes import Method
from sparx.datasets import Binning, download_shd, read_shd
from sparx.train.loop import Epoch, Settings, fit

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command()
def train(
    out: Annotated[Path, typer.Option(help="The run's folder. A run already there is resumed.")],
    train: Annotated[
        Path | None, typer.Option(help="HDF5, plain or gzipped. By default SHD.")
    ] = None,
    test: Annotated[Path | None, typer.Option(help="Evaluated after every epoch.")] = None,
    hidden: Annotated[str, typer.Option(help="The hidden layers' widths.")] = "256,256",
    taps: int = Settings.taps,
    epochs: int = Settings.epochs,
    batch: int = Settings.batch,
    dropout: float = Settings.dropout,
    seed: int = Settings.seed,
    binning: Annotated[
        Binning, typer.Option(help="events is the paper's, and spikingjelly that of its 2.0.0.")
    ] = "fixed",
    method: Annotated[Method, typer.Option(help="How delayed layers are evaluated.")] = "auto",
) -> None:
    """Train the SNN-delays network on recordings in SHD's format."""
    if (train is None) != (test is None):
        raise ValueError("give both --train and --test, or neither to download SHD")
    widths = hidden.replace(",", " ").split()
    if not all(width.isdecimal() and int(width) for width in widths):
        raise ValueError(f"--hidden takes widths such as 256,256, not {hidden!r}")
    settings = Settings(tuple(map(int, widths)), taps, epochs, batch, dropout, seed, method)
    keep_compilations()
    files = [train or download_shd("train"), test or download_shd("test")]
    training, testing = (read_shd(file, binning=binning) for file in files)

    def report(row: Epoch) -> None:
        print(
            f"epoch {row['epoch']}/{epochs}  loss {row['train_loss']:.4f}  "
            f"train {row['train_accuracy']:.2%}  "
            f"test {row['test_accuracy']:.2%}  {row['seconds']:.1f} s",
            flush=True,
        )

    console = Console()
    with Progress(console=console, transient=True, disable=not console.is_interactive) as bar:
        task = bar.add_task("training", total=None)
        log = fit(
            training,
            testing,
            out,
            settings,
            on_batch=lambda done, total: bar.update(task, completed=done, total=total),
            on_epoch=report,
        )
    print(f"final test accuracy {log[-1]['test_accuracy']:.2%}; the model is {out / 'model.pt'}")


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
