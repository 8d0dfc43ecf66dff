"""The delay layer's self-test, with a measured scale in place of the one derived by hand.

The reference is the definition in torch. Like DCLS it measures delays from another point than lag
0, which costs accuracy that the written scale also allows for.
"""

import argparse
from dataclasses import replace
from typing import Any

import torch

import fidelity
from fidelity.backends.subject import Source, Subject
from fidelity.reports import selftests
from fidelity.scales import measured
from fidelity.suites.delayed_dense.planted import catalogue, parts
from fidelity.suites.delayed_dense.suite import QUANTITIES, SUITE


def definition(*arguments: Any) -> torch.Tensor:
    a = parts.Inputs(*arguments)

    def shares(_: torch.Tensor) -> torch.Tensor:
        distance = (a.lags - a.max_delay) + (a.max_delay - a.delay)
        return (-0.5 * (distance / a.sigma) ** 2).softmax(0)

    return parts.layer(a, shares)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=SUITE.check_cases)
    parser.add_argument("--only", default="", help="plants whose role or name has this text")
    options = parser.parse_args()
    reference = Subject("definition", Source.of(("torch", definition)))
    suite = replace(
        SUITE,
        subjects=(replace(SUITE.subjects[0], lifted=True),),
        oracles=dict.fromkeys(SUITE.oracles, measured.oracle(QUANTITIES, reference.name)),
        reference=reference,
        departures=(),
        plants=lambda suite: [
            p for p in catalogue.plants(suite) if options.only in p.role + p.name
        ],
    )
    test = fidelity.selftest(suite, cases=options.cases, derived=False)
    for trial in test.trials:
        print(
            trial.role,
            trial.name,
            trial.caught_by,
            trial.floor or trial.score,
            trial.case,
            sep=" | ",
        )
    print(selftests.headline(test), f"in {test.seconds:.0f} s")
