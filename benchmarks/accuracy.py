"""Whether sparx and the network of DCLS and SpikingJelly layers train to the same accuracy."""

import argparse
import tempfile

from accuracy_in_torch import final_accuracy
from scipy import stats

from sparx.datasets import read_shd
from sparx.train import Settings, fit, interval

SIZES = {"hidden": (128, 128), "epochs": 20, "batch": 64}


def report(ours: list[float], theirs: list[float]) -> None:
    for name, scores in (("sparx", ours), ("torch", theirs)):
        mean, half = interval(scores)
        print(f"{name}: {mean:.2%} ± {half:.2%}, from", *(f"{score:.2%}" for score in scores))
    low, high = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    print(
        f"sparx less torch: {(low + high) / 2:+.2%}; Welch's 95% interval {low:+.2%} to {high:+.2%}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--seeds", type=int, default=8)
    options = parser.parse_args()
    train, test, ours, theirs = read_shd(options.train), read_shd(options.test), [], []
    for seed in range(options.seeds):
        settings = Settings.of("shd", seed=seed, **SIZES)  # type: ignore[arg-type]
        with tempfile.TemporaryDirectory() as folder:
            ours.append(fit(train, test, folder, settings)[-1]["test_accuracy"])
        theirs.append(
            final_accuracy(train, test, settings.hidden, settings.epochs, settings.batch, seed)
        )
        print(f"seed {seed}: sparx {ours[-1]:.2%}, torch {theirs[-1]:.2%}", flush=True)
    report(ours, theirs)
