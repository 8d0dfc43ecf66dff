import functools
import gzip
import hashlib
import http.server
import threading

import h5py
import jax
import numpy as np
import pytest
from flax import serialization
from typer.testing import CliRunner

from sparx import datasets, train
from sparx.datasets import bin_events, read_shd
from sparx.train.command import app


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
    with pytest.raises(ValueError, match="trained with seed 0, not 1"):
        train.fit(data, data, tmp_path / "cut", train.Settings((4,), 3, 3, 3, seed=1))
