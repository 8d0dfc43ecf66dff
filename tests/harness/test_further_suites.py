"""The suites that have no planted defects of their own notice one that is edited in."""

from dataclasses import replace

import pytest

from fidelity import suites
from fidelity.search.plan import run_cases

EXTENDED, VARIANTS = "delayed-dense-extended", "delayed-dense-variants"
EDITS = [
    (EXTENDED, "sparx-higher", "derivatives", "first[2]", "1.001 * first[2]", "sigma gradient"),
    (EXTENDED, "sparx-streamed", "streamed", "{**variables, **state}", "variables", "output"),
    (
        EXTENDED,
        "sparx",
        "widths",
        "(variables, x, sigma)",
        "(variables, x, sigma.mean())",
        "output",
    ),
    (EXTENDED, "dcls-strided", "strided", "-1)[..., 0]", "-1)[..., 0].mul(1.0001)", "output"),
    (VARIANTS, "sparx", "linear", '"linear": 1,', '"linear": 1.00001,', "output"),
    (VARIANTS, "sparx", "axonal", "mask if mode", "1 + 0 * mask if mode", "kernel gradient"),
    (
        VARIANTS,
        "sparx",
        "triangle",
        ": width}",
        ": jax.lax.stop_gradient(width)}",
        "width gradient",
    ),
    (VARIANTS, "sparx", "nnx-streamed", "    start_stream(module)\n", "", "output"),
    ("learned-tau", "sparx", "firing", ": leak}}", ": leak + 1e-5}}", "leak gradient"),
]


@pytest.mark.parametrize("edit", EDITS, ids=[edit[2] for edit in EDITS])
def test_an_edit_fails(edit, tmp_path):
    name, subject, mode, old, new, quantity = edit
    whole = suites.find(name)
    right = next(each for each in whole.subjects if each.name == subject)
    source = right.source.path.read_text().replace("__file__", repr(str(right.source.path)))
    assert old in source
    (file := tmp_path / "edited.py").write_text(source.replace(old, new))
    suite = replace(whole, subjects=(replace(right, source=replace(right.source, path=file)),))
    layout = next(mark for mark in whole.inputs.landmarks() if mark.mode == mode)
    failures = run_cases(
        suite,
        suite.inputs.corpus(layout)[1][:12]
        if name == EXTENDED
        else suite.inputs.corpus(layout)[0][:2],
    ).failures
    assert quantity in {key.quantity for key in failures}
    assert not any(found.fault for found in failures.values())
