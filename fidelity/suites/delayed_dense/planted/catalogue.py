"""The planted layers as subjects."""

from dataclasses import replace
from pathlib import Path

from fidelity.engine.suite import Plant, Role, Suite
from fidelity.subjects.subject import Source
from fidelity.suites.delayed_dense.planted import defects, rewrites


def plants(suite: Suite) -> list[Plant]:
    def plant(role: Role, kind: str, name: str, source: Source, /, **keywords: str) -> Plant:
        subject = replace(suite.stranger(source), keywords=tuple(keywords.items()))
        return Plant(role, kind, name, subject)

    defective, dialled = (
        Source("torch", Path(defects.__file__), f) for f in ("defective", "dialled")
    )
    found = [
        plant("defect", kind, name, defective, kind=kind, name=name)
        for kind, names in defects.DEFECTS.items()
        for name in names
    ]
    for framework, function in rewrites.REWRITES:
        source = Source(framework, Path(rewrites.__file__), function.__name__)
        found.append(plant("rewrite", framework, function.__name__.replace("_", " "), source))
    return found + [plant("dial", "floor", name, dialled, name=name) for name in defects.DIALS]
