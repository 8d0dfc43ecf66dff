import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import arrays

import fidelity
from fidelity import suites
from fidelity.cases.files import CaseFile, encode

X, PARAMS = arrays(batch=(1,))
CLEAN = {"x": np.float32(X > 0), **PARAMS, "sigma": 0.5, "max_delay": 6}


def read(tmp_path, contents):
    np.savez(tmp_path / "case.npz", **{k: v for k, v in contents.items() if v is not None})
    return suites.find("delayed-dense").read(CaseFile.read(tmp_path / "case.npz"), None)[0]


@pytest.mark.parametrize(
    "change",
    [
        {"x": X > 0},
        {"x": (X > 0).astype(np.int64)},
        {"x": CLEAN["x"][:, 0]},
        {"x": CLEAN["x"].astype(">f8"), "kernel": np.float64(PARAMS["kernel"])},
        {"kernel": np.asfortranarray(PARAMS["kernel"])},
        {"x": None, "X": CLEAN["x"]},
        {"sigma": [0.5], "max_delay": [6.0]},
        {"comment": "trained on Tuesday"},
    ],
)
def test_other_ways_of_saving_give_the_same_case(tmp_path, change):
    assert encode(read(tmp_path, CLEAN | change)) == encode(read(tmp_path, CLEAN))


def test_values_that_need_float64_keep_it(tmp_path):
    kernel = np.float64(PARAMS["kernel"]) / 3
    np.testing.assert_array_equal(read(tmp_path, CLEAN | {"kernel": kernel})["kernel"], kernel)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"delay": None}, "a case needs delay"),
        ({"kernel": PARAMS["kernel"].T}, r"kernel must have shape \[4, out\]"),
        ({"bias": np.ones(4)}, r"bias must have shape \(5,\)"),
        ({"cotangent": X}, "cotangent must have shape"),
        ({"x": X[:0]}, "nothing to judge"),
        ({"x": X * np.nan}, "x holds NaN"),
        ({"x": X * 1e37}, "could overflow float32"),
        ({"x": X.astype(str)}, "real numbers"),
        ({"x": np.array([print], object)}, "pickled object"),
        ({"X": X}, "both read as 'x'"),
        ({"sigma": -1}, "sigma must be 0"),
        ({"max_delay": 6.5}, "one whole number"),
        ({"max_delay": 10**12}, "past the limit"),
    ],
)
def test_a_bad_file_gets_one_sentence(tmp_path, change, message):
    with pytest.raises(fidelity.CannotJudge, match=message) as error:
        read(tmp_path, CLEAN | change)
    assert "case.npz" in str(error.value)
    assert "\n" not in str(error.value)


def test_a_truncated_missing_or_huge_file_is_exit_2(cli, monkeypatch):
    np.savez("case.npz", **CLEAN)
    Path("cut.npz").write_bytes(Path("case.npz").read_bytes()[:-200])
    assert "cut.npz is truncated" in cli("compare", "cut.npz", expect=2)
    assert "cannot read absent.npz" in cli("compare", "absent.npz", expect=2)
    with zipfile.ZipFile("case.npz", "a") as archive:
        archive.writestr("extra.npy", bytes(5000))
    monkeypatch.setattr("fidelity.cases.files.MAX_FILE_BYTES", 5000)
    with pytest.raises(fidelity.CannotJudge, match="past the limit"):
        fidelity.compare("case.npz")


def test_ties_are_named_and_judged_by_each_sides_rule(cli):
    np.savez("case.npz", **CLEAN | {"delay": np.full((4, 5), 0.5), "sigma": 0})
    (run,) = fidelity.compare("case.npz").suites
    between = next(r for r in run.results if (r.reference, r.quantity) == ("dcls", "output"))
    assert between.departures == {"deployed tie": 1}
    assert between.worst.absolute > 0.1
    assert run.verdict == "within"


def test_a_real_trained_layer(cli, shared_data):
    layer = dict(np.load(shared_data / "shd-trained" / "first_layer.npz"))
    np.savez("part.npz", **layer | {name: layer[name][:, :32] for name in ("kernel", "delay")})
    run = fidelity.compare("part.npz")
    assert run.passed
    assert {result.mode for result in run.suites[0].results} >= {"gaussian", "deployed"}
    assert all(result.worst.absolute < 1e-3 for result in run.suites[0].results)
