"""The `delayed-dense` suite: sparx, DCLS and an oracle that is written by hand."""

import functools
import pkgutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fidelity.backends.call import Call
from fidelity.backends.subject import Source, Subject
from fidelity.cases.case import Case, Layout, Target
from fidelity.ledger.schema import Row
from fidelity.suite import Answers, Departure, Exact, Oracle, Suite
from fidelity.suites.delayed_dense import corpus, examples, oracle, rules, scale, window
from fidelity.suites.delayed_dense.domain import LayerDomain
from fidelity.suites.delayed_dense.inputs import LayerInputs
from fidelity.suites.delayed_dense.shape import (
    DEFAULT,
    DEPLOYED,
    GAUSSIAN,
    WINDOW,
    is_deployed,
)

LAYERS = Path(__file__).parent / "layers"

QUANTITIES = {
    "output": "output",
    "x": "input gradient",
    "kernel": "weight gradient",
    "delay": "delay gradient",
    "bias": "bias gradient",
}
DIFFERENTIATED = ("x", "kernel", "delay", "bias")
METHODS = {DEFAULT: "auto", GAUSSIAN: "direct", DEPLOYED: "auto", GAUSSIAN + WINDOW: "spectral"}
"""How sparx runs in each mode."""
MODES = {
    DEFAULT: 'training as people run it: the default method="auto" picks a route by the sizes',
    DEPLOYED: "inference, with each delay rounded to a whole step",
    GAUSSIAN: 'training, with method="direct"',
    GAUSSIAN
    + WINDOW: 'training, with method="spectral", whose errors spread over a window of time',
    DEPLOYED + WINDOW: "inference by a transform, whose errors spread over a window of time",
}


def call(case: Case) -> Call:
    arguments = {name: case[name] for name in DIFFERENTIATED} | {
        "sigma": 0 if is_deployed(case.layout.mode) else case["sigma"],
        "max_delay": case.layout.shape[-1] - 1,
    }
    return Call(arguments, DIFFERENTIATED, {"output": case["cotangent"]})


def _exact(
    rule: rules.Rule, suite: Suite, cases: Sequence[Case], target: Target, answers: Answers
) -> dict[Subject, dict[str, Exact]]:
    return dict.fromkeys(answers, oracle.exact(cases, rule, target.tf32))


_CEILINGS = dict.fromkeys(QUANTITIES, scale.ROUNDINGS_PER_TERM) | {
    "delay": scale.ROUNDINGS_PER_SLOPE
}
ELEMENT = Oracle(
    functools.partial(_exact, rules.DEFINITION), QUANTITIES, _CEILINGS, basis="derived"
)
_WINDOW = replace(
    ELEMENT,
    basis="measured",
    ceiling={k: n + window.FURTHER_ROUNDINGS * (k != "bias") for k, n in _CEILINGS.items()},
)


def _lands_on(name: str, case: Case) -> bool:
    return rules.landed_on(case) == name


def departures(*subjects: str) -> list[Departure]:
    """Every known departure. Those that decide whole cases do so for `subjects`, which are DCLS."""
    own_rule = replace(ELEMENT, exact=functools.partial(_exact, rules.DCLS))
    return [
        replace(
            each,
            subject=subjects,
            covers=functools.partial(_lands_on, each.name),
            rule=None if each.name == rules.INEXPRESSIBLE else own_rule,
        )
        if each.name in rules.DECIDING
        else each
        for each in examples.DEPARTURES
    ]


def _for_users(ending: str) -> LayerInputs:
    marks = (mark for mark in corpus.LANDMARKS if mark.target == Target())
    return LayerInputs([mark._replace(mode=mark.mode + ending) for mark in marks], stated=True)


def _audited(suite: Suite) -> Suite:
    """A claim is about sparx as people call it, so there it picks its method in every mode."""
    ours = replace(SPARX, keywords={"": {"method": "auto"}})

    def exact(suite: Suite, cases: Sequence[Case], target: Target, answers: Answers) -> Any:
        found = dict(ELEMENT.exact(suite, cases, target, answers))
        moved = [Case(case.layout._replace(mode=DEFAULT), case.arrays) for case in cases]
        times = window.CEILING / scale.ROUNDINGS_PER_TERM
        for subject in (each for each in answers if each.name == ours.name):
            found[subject] = {
                path: Exact(each.value, each.scale * times)
                for path, each in oracle.exact(moved, tf32=target.tf32).items()
            }
        return found

    oracles = {**suite.oracles, GAUSSIAN: replace(ELEMENT, exact=exact)}
    return replace(suite, subjects=(ours, DCLS), oracles=oracles)


def _at_the_papers_size(mode: str, sigma: float) -> Case:
    """The first layer for SHD, on a whole batch of spikes."""
    domain = LayerDomain(SUITE.inputs, {"sigma": sigma, "x": "spikes"})
    return domain.sample(Layout(mode, Target(), (100, 256, 140, 256, 25)), (0,))


def _upgrade(row: Row) -> Row | None:
    """Format 1 had a blunter window scale, so its limits mean nothing on this one."""
    return None if row.mode.endswith(WINDOW) else row


SPARX = Subject(
    "sparx",
    Source("jax", LAYERS / "sparx_layer.py", "layer"),
    peer="dcls",
    keywords={mode: {"method": method} for mode, method in METHODS.items()},
    lent=("sparx",),
    title="sparx.nn.DelayedDense",
)
DCLS = Subject(
    "dcls",
    Source("torch", LAYERS / "dcls_layer.py", "layer"),
    title="Dcls1d, in its versions gauss and (deployed) max",
)

SUITE = Suite(
    "delayed-dense",
    LayerInputs(corpus.LANDMARKS + corpus.SPECTRAL + corpus.AS_TRAINED, stated=False),
    (SPARX, DCLS),
    {GAUSSIAN: ELEMENT, DEPLOYED: ELEMENT}
    | dict.fromkeys((GAUSSIAN + WINDOW, DEPLOYED + WINDOW, DEFAULT), _WINDOW),
    reference=DCLS,
    departures=departures("dcls"),
    call=call,
    scales={
        "element": (_for_users(""), ""),
        "window": (_for_users(WINDOW), "uses an FFT or another transform"),
    },
    domain=LayerDomain,
    # By name, since it imports both frameworks.
    plants=lambda suite: pkgutil.resolve_name(f"{__package__}.planted.catalogue:plants")(suite),
    upgrade=_upgrade,
    audited=_audited,
    libraries=("DCLS",),
    check_cases=2000,
    record_cases=60_000,
    replays=12,
    modes=MODES,
    samples=[
        functools.partial(_at_the_papers_size, *each) for each in ((DEFAULT, 0.5), (DEPLOYED, 0))
    ],
)
