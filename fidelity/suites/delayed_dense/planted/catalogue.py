"""The planted layers, each judged as a user's own layer is."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from fidelity.backends.subject import Source
from fidelity.suite import Plant, Suite
from fidelity.suites.delayed_dense.planted import defects, rewrites


def plants(suite: Suite) -> list[Plant]:
    def plant(role: Any, kind: str, name: str, source: Source, /, **keywords: str) -> Plant:
        def sized(size: float) -> Suite:
            theirs, given = suite.with_subject(source), keywords | ({"size": size} if size else {})
            return replace(theirs, subjects=(replace(theirs.subjects[0], keywords={"": given}),))

        return Plant(role, kind, name, sized)

    defective, sized = (Source("torch", Path(defects.__file__), f) for f in ("defective", "sized"))
    found = [
        plant("defect", kind, name, defective, kind=kind, name=name)
        for kind, names in defects.DEFECTS.items()
        for name in names
    ]
    for framework, function in rewrites.REWRITES:
        source = Source(framework, Path(rewrites.__file__), function.__name__)
        found.append(plant("rewrite", framework, function.__name__.replace("_", " "), source))
    return found + [plant("floor", "floor", name, sized, name=name) for name in defects.SIZED]
