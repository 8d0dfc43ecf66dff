import runpy
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import ROOT, apply, arrays, by_definition

from sparx.nn import DelayedDense

PATHS = pytest.mark.parametrize(
    ("sigma", "options"), [(0, {}), (0.8, {"method": "direct"}), (0.8, {"method": "spectral"})]
)


def assert_trees_close(got, wanted, tolerance):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def test_the_parameter_tree():
    variables = DelayedDense(5, 6, param_dtype=jnp.bfloat16).init(
        jax.random.key(0), jnp.ones((3, 4)), 1
    )
    assert jax.tree.map(lambda p: (p.shape, p.dtype.name), variables) == {
        "params": {
            "kernel": ((4, 5), "bfloat16"),
            "delay": ((4, 5), "float32"),
            "bias": ((5,), "bfloat16"),
        }
    }
    assert 0 <= variables["params"]["delay"].min() < 3 < variables["params"]["delay"].max() <= 6


@PATHS
@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_any_batch_axes_under_strict_promotion(sigma, options, batch):
    x, params = arrays(batch=batch)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        y = apply(params, x, sigma, **options)
    assert_trees_close(y, by_definition(params, x, sigma), 1e-5)


@PATHS
def test_bool_integer_and_empty_inputs(sigma, options):
    x, params = arrays()
    wanted = apply(params, (x > 0).astype(np.float32), sigma, **options)
    for dtype in (bool, np.uint8, np.int64):
        np.testing.assert_array_equal(
            apply(params, (x > 0).astype(dtype), sigma, **options), wanted
        )
    assert apply(params, x[:0], sigma, **options).shape == (0, 2, 5)
    assert apply(params, x[:, :0], sigma, **options).shape == (12, 0, 5)


@PATHS
def test_bfloat16(sigma, options):
    x, params = arrays()
    y, pull = jax.vjp(lambda p: apply(p, x, sigma, dtype=jnp.bfloat16, **options), params)
    wanted, pull_wanted = jax.vjp(lambda p: by_definition(p, x, sigma), params)
    assert y.dtype == jnp.bfloat16
    assert_trees_close(y.astype(np.float32), wanted, 0.05)
    assert_trees_close(pull(jnp.ones_like(y)), pull_wanted(jnp.ones_like(wanted)), 0.15)


@PATHS
@pytest.mark.parametrize("steps", [4, 12])
@pytest.mark.usefixtures("unoptimised")
def test_first_and_second_derivatives_in_both_modes(sigma, options, steps):
    with jax.enable_x64():
        point = arrays(steps, dtype=np.float64)
        direction = arrays(steps, dtype=np.float64, seed=1)

        def derivatives(layer):
            def loss(point):
                return jnp.sin(layer(point[1], point[0])).sum()

            def along(point):
                return jax.jvp(loss, (point,), (direction,))[1]

            def size(point):
                return sum((g**2).sum() for g in jax.tree.leaves(jax.grad(loss)(point)))

            return jax.jit(
                lambda p: (along(p), jax.grad(along)(p), jax.grad(size)(p), jax.grad(loss)(p))
            )(point)

        assert_trees_close(
            derivatives(lambda p, x: apply(p, x, sigma, **options)),
            derivatives(lambda p, x: by_definition(p, x, sigma)),
            1e-9,
        )


@PATHS
@pytest.mark.parametrize("axes", [(None, 0), (0, None), (0, 0)])
@pytest.mark.usefixtures("unoptimised")
def test_vmap_inside_and_outside_a_gradient(sigma, options, axes):
    many = jax.tree.map(lambda *each: np.stack(each), *(arrays(seed=n)[::-1] for n in range(3)))
    operands = [
        m if axis == 0 else one for m, one, axis in zip(many, arrays()[::-1], axes, strict=True)
    ]

    def both(layer):
        def loss(params, x):
            return jnp.sin(layer(params, x)).sum()

        inside = jax.grad(lambda *a: jax.vmap(loss, axes)(*a).sum(), (0, 1))
        return jax.jit(lambda *a: (inside(*a), jax.vmap(jax.grad(loss, (0, 1)), axes)(*a)))(
            *operands
        )

    ours = both(lambda p, x: apply(p, x, sigma, **options))
    assert_trees_close(ours, both(lambda p, x: by_definition(p, x, sigma)), 1e-4)


def test_vmap_over_sigma_may_mix_deployed_and_gaussian():
    x, params = arrays()
    y = jax.vmap(lambda sigma: apply(params, x, sigma))(jnp.array([0, 0.7]))
    assert_trees_close(list(y), [by_definition(params, x, sigma) for sigma in (0, 0.7)], 1e-5)


@PATHS
def test_a_stream_in_chunks_equals_one_call(sigma, options):
    x, params = arrays()
    layer = DelayedDense(5, 6, **options)

    def streamed(params, x):
        state, pieces = {}, []
        for chunk in jnp.split(x, [1, 2, 2, 10]):
            y, state = layer.apply({"params": params, **state}, chunk, sigma, mutable="state")
            pieces.append(y)
        return jnp.concatenate(pieces), state

    y, pull, state = jax.vjp(jax.jit(streamed), params, x, has_aux=True)
    wanted, pull_wanted = jax.vjp(lambda p, x: by_definition(p, x, sigma), params, x)
    assert_trees_close((y, pull(wanted)), (wanted, pull_wanted(wanted)), 1e-4)
    np.testing.assert_array_equal(state["state"]["carry"], x[-6:])
    with pytest.raises(ValueError, match="same batch and feature axes"):
        layer.apply({"params": params, **state}, x[:, :1], sigma, mutable="state")


@PATHS
@pytest.mark.parametrize("style", ["auto", "explicit", "manual"])
def test_the_batch_axis_shards(sigma, options, style):
    x, params = arrays(batch=(8,))
    kind = jax.sharding.AxisType.Explicit if style == "explicit" else jax.sharding.AxisType.Auto
    mesh, split = jax.make_mesh((4,), ("batch",), axis_types=(kind,)), jax.P(None, "batch")

    def layer(params, x):
        return apply(params, x, sigma, **options)

    if style == "manual":
        layer = jax.shard_map(layer, mesh=mesh, in_specs=(jax.P(), split), out_specs=split)

    def outcome(layer, params, x):
        y, pull = jax.vjp(layer, params, x)
        return y, pull(y)

    wanted = outcome(lambda p, x: by_definition(p, x, sigma), params, x)
    with jax.set_mesh(mesh):
        x = jax.device_put(x, jax.NamedSharding(mesh, split))
        compiled = jax.jit(lambda p, x: outcome(layer, p, x)).lower(params, x).compile()
        got = compiled(params, x)
    assert_trees_close(got, wanted, 1e-4)
    assert got[0].addressable_shards[0].data.shape == (12, 2, 5)
    assert "all-gather" not in compiled.as_text()


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("max_delay", [1, 6])
def test_deployed_a_nan_reaches_only_the_steps_it_is_delivered_to(traced, max_delay):
    x, params = arrays(max_delay=max_delay)
    x[3, 1, 2] = np.nan

    def layer(sigma):
        return apply(params, x, sigma, max_delay)

    y = (jax.jit(layer) if traced else layer)(0.0)
    reached = {(3 + round(float(d)), 1, j) for j, d in enumerate(params["delay"][2])}
    assert set(map(tuple, np.argwhere(np.isnan(y)).tolist())) == reached


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_delay": -1}, "max_delay must be at least 0"),
        ({"max_delay": 2.5}, "max_delay sets a shape"),
        ({"x": np.ones(4)}, r"x must have shape \[T, ..., in\]"),
        ({"x": np.ones((3, 2, 7))}, r"'kernel' has shape \(4, 5\).*\(7, 5\)"),
        ({"x": np.ones((3, 4), complex)}, "real arrays"),
        ({"sigma": np.ones(5)}, r"one width per synapse, shape \(4, 5\)"),
        ({"sigma": None}, "sigma must be a real number"),
        ({"dtype": jnp.int32}, "floating dtype"),
    ],
)
def test_bad_arguments_are_named(change, message):
    x, params = arrays()
    with pytest.raises((ValueError, TypeError), match=message):
        apply(**{"params": params, "x": x, "sigma": 1.0} | change)


def test_the_example_lines_the_spikes_up(capsys):
    runpy.run_path(str(ROOT / "examples" / "line_them_up.py"), run_name="__main__")
    assert capsys.readouterr().out == "rounded delays: 45 32 20\ndeployed readout: 1.8000\n"


def test_sparx_imports_neither_torch_nor_the_harness():
    code = "import sys, sparx; assert not {'torch', 'fidelity'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
