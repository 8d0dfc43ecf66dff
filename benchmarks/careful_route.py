"""How often real training finds an input or a cotangent too wild for the transform."""

import argparse
import tempfile
from collections import Counter

import jax

from sparx import train
from sparx.conv import care
from sparx.datasets import read_shd

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", help="recordings in SHD's format")
    parser.add_argument("test")
    options = parser.parse_args()
    checks: Counter[bool] = Counter()
    is_tame = care.is_tame

    def counted(x: jax.Array) -> jax.Array:
        tame = is_tame(x)
        jax.debug.callback(lambda found: checks.update([bool(found)]), tame)
        return tame

    care.is_tame = counted
    with tempfile.TemporaryDirectory() as folder:
        settings = train.Settings((128, 128), epochs=20, batch=64)
        log = train.fit(read_shd(options.train), read_shd(options.test), folder, settings)
    print(f"{checks[False]:,} of {checks.total():,} checks chose the direct route")
    print(f"test accuracy {log[-1]['test_accuracy']:.2%}")
