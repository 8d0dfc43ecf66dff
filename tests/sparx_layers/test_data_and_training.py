import ast
import functools
import gzip
import hashlib
import http.server
import math
import threading
from pathlib import Path

import h5py
import jax
import numpy as np
import pytest
import spikingjelly
from flax import serialization
from typer.testing import CliRunner

from sparx import datasets, train
from sparx.datasets import bin_events, read_shd
from sparx.interop import torch_files
from sparx.train.command import app

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.fixture
def file(tmp_path):
    """Ten recordings, of which the first is empty and the second has one event."""
    rng, path = np.random.default_rng(0), tmp_path / "tiny.h5"
    with h5py.File(path, "w") as out:
        times = out.create_dataset("spikes/times", (10,), h5py.vlen_dtype(np.float16))
        units = out.create_dataset("spikes/units", (10,), h5py.vlen_dtype(np.uint16))
        for n in range(10):
            times[n] = np.sort(rng.uniform(0, 0.015 * n, n**3)).astype(np.float16)
            units[n] = rng.integers(0, 700, n**3).astype(np.uint16)
        out["labels"] = np.arange(10) % 2
    return path


def test_plain_and_gzipped_files_read_alike(file):
    packed = file.with_suffix(".GZ")
    packed.write_bytes(gzip.compress(file.read_bytes()))
    plain = read_shd(file)
    assert [int(counts.sum()) for counts in plain.counts] == [n**3 for n in range(10)]
    assert plain.counts[0].shape == (1, 140)
    np.testing.assert_array_equal(read_shd(packed).batch(range(10)), plain.batch(range(10)))
    packed.write_bytes(packed.read_bytes()[:-30])
    with pytest.raises(ValueError, match="truncated"):
        read_shd(packed)


def test_binning():
    times = np.float16([0, 0.005, 0.095])
    assert bin_events(times, [0, 4, 699]).sum(1).tolist() == [2] + [0] * 8 + [1]
    assert bin_events(times, [0, 4, 699], binning="events").sum(1).tolist() == [2, 1]
    assert bin_events([], [], binning="events").shape == (1, 140)
    # In float16 this is 1,020 ms, though the stored time is 1,019.5; at 0.1 ms steps 7 s overflows.
    assert len(bin_events(np.float16([1.0195]), [0])) == 102
    assert len(bin_events(np.float16([7]), [0], step_ms=0.1, pool=700)) == 70_001
    assert bin_events(np.zeros(300), np.zeros(300)).max() == 300
    with pytest.raises(ValueError, match="milliseconds"):
        bin_events(times * 1000, [0, 4, 699])


def test_a_download_is_checked(tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    (tmp_path / "shd_test.h5.gz").write_bytes(b"recordings")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        fetch = functools.partial(
            datasets.download_shd,
            "test",
            tmp_path / "got",
            f"http://127.0.0.1:{server.server_port}/",
        )
        with pytest.raises(ValueError, match="MD5"):
            fetch()
        monkeypatch.setitem(datasets.MD5, "test", hashlib.md5(b"recordings").hexdigest())
        assert fetch().read_bytes() == b"recordings"
        server.shutdown()


def test_training_on_several_devices_resumes_exactly_and_compiles_once(file, tmp_path):
    assert jax.device_count() == 4
    data, settings = read_shd(file), train.Settings((4,), taps=3, epochs=3, batch=3)

    def interrupt(done, total):
        if done == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train.fit(data, data, tmp_path / "cut", settings, on_batch=interrupt)
    compiled = train.step._cache_size()
    words = [
        "--train",
        file,
        "--test",
        file,
        "--hidden",
        4,
        "--taps",
        3,
        "--epochs",
        3,
        "--batch",
        3,
    ]
    outputs = [
        CliRunner().invoke(app, [*map(str, words), "--out", str(tmp_path / name)]).output
        for name in ("cut", "whole")
    ]
    assert [output.count("epoch ") for output in outputs] == [2, 3]
    assert train.step._cache_size() == compiled
    cut, whole = (
        serialization.msgpack_restore((tmp_path / name / "checkpoint.msgpack").read_bytes())[
            "state"
        ]
        for name in ("cut", "whole")
    )
    jax.tree.map(np.testing.assert_array_equal, cut, whole)
    assert len((tmp_path / "cut" / "log.csv").read_text().splitlines()) == 4
    recorded = torch_files.read(tmp_path / "cut" / "model.pt")[1]
    assert {"binning": "fixed", "batch": 3, "taps": 3, "tau_ms": 10.05}.items() <= recorded.items()
    with pytest.raises(ValueError, match="trained with seed 0, not 1"):
        train.fit(data, data, tmp_path / "cut", train.Settings((4,), 3, 3, 3, seed=1))


def test_spikingjellys_binning_is_that_of_the_real_package():
    """Its functions are taken from its source, since the module imports torchvision."""
    source = Path(spikingjelly.__file__).parent / "datasets" / "shd.py"
    functions = [n for n in ast.parse(source.read_text()).body if isinstance(n, ast.FunctionDef)]
    theirs = {"np": np, "math": math, "h5py": h5py}
    exec(compile(ast.Module(functions, []), source, "exec"), theirs)
    rng = np.random.default_rng(0)
    for dtype in [np.float16] * 20 + [np.float32, np.float64]:
        times = np.sort(rng.uniform(rng.uniform(0, 0.2), 1.3, 500)).astype(dtype)
        units = rng.integers(0, 700, 500)
        np.testing.assert_array_equal(
            bin_events(times, units, binning="spikingjelly", pool=1),
            theirs["_integrate_events_by_fixed_duration"]({"t": times, "x": units}, 10, 700),
        )


def with_labels(file, labels):
    with h5py.File(file, "r+") as out:
        del out["labels"]
        out["labels"] = labels
    return read_shd(file)


def test_labels_in_any_usual_form_read_alike(file):
    labels = np.arange(10) % 2
    for form in (labels[:, None], np.eye(2)[labels], np.eye(2, dtype=bool)[labels], labels * 1.0):
        np.testing.assert_array_equal(with_labels(file, form).labels, labels)
    for form, message in ((np.ones((10, 2)), "not one-hot"), (labels * (2**31 - 1), "2147483647")):
        with pytest.raises(ValueError, match=message):
            with_labels(file, form)


def test_a_run_that_cannot_work_is_refused_with_its_cause(file, tmp_path):
    data = read_shd(file)
    for test, settings, message in [
        (with_labels(file, np.arange(10) % 3), {}, r"no training recording has: \[2\]"),
        (data, {"seed": 10**30}, "seed must be below"),
        (data, {"hidden": (10**9,)}, "past the limit"),
        (data, {"method": "fft"}, "method must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            train.fit(data, test, tmp_path / "run", train.Settings(**settings))
    assert not (tmp_path / "run").exists()


def test_a_download_is_retried_and_has_a_second_source(tmp_path, monkeypatch):
    asked = []

    class Flaky(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path.split("/")[1])
            self.send_response(200 if asked.count("second") == 2 else 503)
            self.end_headers()
            self.wfile.write(b"recordings")

    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.setitem(datasets.MD5, "test", hashlib.md5(b"recordings").hexdigest())
    with http.server.HTTPServer(("127.0.0.1", 0), Flaky) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        sources = [f"http://127.0.0.1:{server.server_port}/{n}/" for n in ("first", "second")]
        monkeypatch.setattr(datasets, "SOURCES", sources)
        assert datasets.download_shd("test", tmp_path).read_bytes() == b"recordings"
        server.shutdown()
    assert asked == ["first"] * 3 + ["second"] * 2
