"""Wrong ports that could slip past a lenient reading of ties, names or imports."""

import jax
import numpy as np
import pytest
import torch

import fidelity
from fidelity.backends import load, siblings
from fidelity.search.plan import Task, run_task

HALVES, TIED = np.float32([0.5, 1.5, 2.5, 3.2]), np.float32([[1, 7, 7, 0], [1, 2, 3, 0]])


def in_torch(port, reference, x):
    return fidelity.assert_agree(("torch", port), ("torch", reference), x)


def test_a_numpy_reference_has_its_convention_at_ties_compared():
    sides = ("numpy", lambda x: np.floor(x + 0.5)), ("numpy", np.round)
    with pytest.raises(AssertionError, match="only at a tie"):
        fidelity.assert_agree(*sides, HALVES)
    assert fidelity.assert_agree(*sides, HALVES, departures=[fidelity.TIES]).unjudged["output"] == 2
    fidelity.assert_agree(("numpy", np.rint), sides[1], HALVES)


def test_only_an_index_that_could_name_a_tied_value_is_excused():
    def port(choice):
        return lambda x: torch.where(x[:, 1] == x[:, 2], choice, x.argmax(1))

    assert in_torch(port(2), lambda x: x.argmax(1), TIED).unjudged["output"] == 1
    for wrong in (-1, 3):
        with pytest.raises(AssertionError, match="only at a tie"):
            in_torch(port(wrong), lambda x: x.argmax(1), TIED)
    with pytest.raises(AssertionError, match="only at a tie"):
        in_torch(lambda x: x >= 1, lambda x: x > 1, TIED)


def test_a_jax_port_is_judged_as_it_is_given():
    def port(x):
        return (x + 1e5) - 1e5  # which XLA rewrites as x

    def agree(function):
        fidelity.assert_agree(("jax", function), ("torch", lambda x: x * 1), HALVES)

    agree(jax.jit(port))
    with pytest.raises(AssertionError, match=r"(?s)float32 eager.*it holds under jit"):
        agree(port)
    with jax.disable_jit():
        agree(lambda x: x * 1)


@pytest.mark.parametrize("jit", [True, False])
def test_an_operation_says_whether_it_is_jitted(jit):
    suite = fidelity.Operation(
        "shift",
        subject=("jax", lambda x: (x + 1e5) - 1e5),
        reference=("torch", lambda x: x * 1),
        inputs={"x": fidelity.Input("N")},
        shapes=[{"N": 3}],
        jit=jit,
    )
    (layout,) = suite.inputs.landmarks()
    assert bool(run_task(suite, Task(layout, corpus=True)).failures) is not jit


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_a_port_that_raises_is_shown_its_line(framework):
    def port(x):
        return x * {}["gain"]

    line = port.__code__.co_firstlineno + 1
    with pytest.raises(AssertionError, match=rf"KeyError: 'gain'; see .*false_pass.py:{line}"):
        fidelity.assert_agree((framework, port), ("torch", torch.sin), HALVES)


def test_two_leaves_with_one_path_are_refused():
    def tree(gain):
        return lambda x: {"a.b": x * 1, "a": {"b": x * gain}}

    with pytest.raises(fidelity.CannotJudge, match=r"both have the path output\.a\.b"):
        in_torch(tree(9), tree(2), HALVES)


def test_a_port_without_gradients_draws_a_warning():
    with pytest.warns(UserWarning, match="no gradient in input 1 was compared"):
        in_torch(lambda x: torch.from_numpy(x.numpy() ** 2), torch.square, HALVES)


def test_a_file_never_gets_the_helper_of_another_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(siblings, "_folders", [])
    monkeypatch.syspath_prepend(tmp_path)  # so that the path is put back
    for folder in (tmp_path / "new", tmp_path / "old"):
        folder.mkdir()
        (folder / "alone.py").write_text("f = abs")
        (folder / "layer.py").write_text(f"from {folder.name}_parts import f")
        (folder / f"{folder.name}_parts.py").write_text("def f(x):\n    import their_ops")
        (folder / "their_ops.py").write_text("")
        load.load("numpy", str(folder / "alone.py"), "f")
    load.load("numpy", str(tmp_path / "new" / "layer.py"), "f")
    with pytest.raises(fidelity.CannotJudge, match=r"new.their_ops.py in place of .*old"):
        load.load("numpy", str(tmp_path / "old" / "layer.py"), "f")
