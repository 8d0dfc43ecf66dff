"""Training with axonal and dendritic delays, beside synaptic ones. The calls take turns."""

import timeit

import layer_sides

from sparx.nn.parameters import DELAY_TYPES

SHAPES = [(100, 256, 140, 256, 25), (112, 256, 256, 256, 25), (130, 128, 512, 512, 31)]

if __name__ == "__main__":
    for shape in SHAPES:
        calls = [layer_sides.sparx(shape, 4.0, delay_type=kind) for kind in DELAY_TYPES]
        rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(9)]
        times = [sorted(each)[len(each) // 2] for each in zip(*rounds, strict=True)]
        words = [
            f"{k} {1e3 * t:.0f} ms ({times[0] / t:.1f})"
            for k, t in zip(DELAY_TYPES, times, strict=True)
        ]
        print(shape, *words, sep="  ")
