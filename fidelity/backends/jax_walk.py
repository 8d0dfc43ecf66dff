"""Run a JAX function one operation at a time, the backward ones too, under a `Rule`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal

from fidelity.backends import jax_kinds, jax_run
from fidelity.backends.call import ON_CPU, UNIT, Answer, Call, Fault, is_float
from fidelity.backends.rounding import Error, Rule, Step
from fidelity.backends.trace import COTANGENT, INPUT, Trace

Value = tuple[Any, Error]

_CALLS = (
    "jit",
    "pjit",
    "closed_call",
    "remat2",
    "checkpoint",
    "custom_jvp_call",
    "custom_vjp_call",
)
_WIDE = (np.dtype(float), np.dtype(complex))


@jax_run.placed(ON_CPU)
def walk(function: Callable[..., Any], call: Call, rule: Rule) -> Answer:
    arrays = jax_run.operands(call)
    dtypes = [array.dtype for array in arrays]
    try:
        program = jax_run.program(function, call, dtypes)
    except (TypeError, ValueError, Fault):
        # As when a loop starts from float32 zeros. Its operations can be lifted all the same.
        narrow = jax.numpy.dtype(rule.watch.dtype)
        dtypes = [narrow if dtype == _WIDE[0] else dtype for dtype in dtypes]
        program = jax_run.program(function, call, dtypes)
    given = zip(arrays, program.jaxpr.in_avals, strict=True)
    values: list[Value] = [(a if is_float(a) else a.astype(aval.dtype), None) for a, aval in given]
    values[len(call.arrays) :] = [(c, rule.seed(c)) for c in call.cotangents.values()]
    if rule.watch.trace is not None:
        return _traced(program, call, rule, values)
    with jax.enable_x64():
        results = dict(zip(program.paths, Walk(rule).jaxpr(program.jaxpr, values), strict=True))
    errors = {path: error for path, (_, error) in results.items()}
    return rule.answer({path: value for path, (value, _) in results.items()}, errors)


def _traced(program: jax_run.Program, call: Call, rule: Rule, values: list[Value]) -> Answer:
    from fidelity.backends.jax_trace import TracedWalk

    trace = Trace(rule.watch.trace or ())
    walk = TracedWalk(rule, trace)
    roles = [(INPUT, path) for path in call.arrays] + [(COTANGENT, p) for p in call.cotangents]
    for (role, path), (array, _) in zip(roles, values, strict=True):
        walk.start(role, array, path)
    with jax.enable_x64():
        for path, (array, _) in zip(program.paths, walk.jaxpr(program.jaxpr, values), strict=True):
            if is_float(array):
                trace.result(path, walk.node(array))
    return Answer(trace.kept, trace=trace.nodes)


class Walk:
    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.constants: dict[int, Value] = {}

    def lifted(self, dtype: Any) -> Any:
        if not isinstance(dtype, np.dtype) or dtype in _WIDE or not _is_inexact(dtype):
            return dtype
        return _WIDE[dtype.kind == "c"] if self.rule.lifts(_name(dtype)) else dtype

    def constant(self, value: Any, dtype: Any) -> Value:
        if not isinstance(dtype, np.dtype):  # a random key
            return value, None
        if id(value) not in self.constants or np.ndim(value) == 0:
            array, error = np.asarray(value, dtype), None
            if _is_inexact(dtype):
                array, error = self.rule.constant(_wide(array))
            self.constants[id(value)] = array.astype(self.lifted(dtype), copy=False), error
        return self.constants[id(value)]

    def jaxpr(self, closed: Any, arguments: Sequence[Value]) -> list[Value]:
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        known = {
            v: self.constant(c, v.aval.dtype)
            for v, c in zip(jaxpr.constvars, constants, strict=True)
        }
        known |= dict(zip(jaxpr.invars, arguments, strict=True))

        def read(atom: Any) -> Value:
            return self.constant(atom.val, atom.aval.dtype) if hasattr(atom, "val") else known[atom]

        last = {id(v): n for n, eqn in enumerate(jaxpr.eqns) for v in eqn.invars}
        last |= dict.fromkeys(map(id, jaxpr.outvars), -1)
        for n, eqn in enumerate(jaxpr.eqns):
            known |= zip(eqn.outvars, self.equation(eqn, [*map(read, eqn.invars)]), strict=True)
            for atom in eqn.invars:
                if last[id(atom)] == n and type(atom) is not Literal:
                    known.pop(atom, None)
        return [*map(read, jaxpr.outvars)]

    def equation(self, eqn: Any, values: list[Value]) -> list[Value]:
        name, params = eqn.primitive.name, eqn.params
        if name in _CALLS:
            return self.jaxpr(params.get("jaxpr") or params["call_jaxpr"], values)
        if name == "cond":
            return self.jaxpr(params["branches"][int(values[0][0])], values[1:])
        if name == "scan" and params["length"]:
            return self.scan(values, **params)
        if name == "while":
            tested, fixed = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
            state = values[fixed:]
            while self.jaxpr(params["cond_jaxpr"], values[:tested] + state)[0][0]:
                state = self.jaxpr(params["body_jaxpr"], values[tested:fixed] + state)
            return state
        return self.primitive(eqn, "add" if name == "add_any" else name, values)

    def scan(
        self, values: list[Value], jaxpr: ClosedJaxpr, length: int, reverse: bool, **layout: Any
    ) -> list[Value]:
        if "ft_in" in layout:  # newer versions of jax give trees, and older ones counts
            num_consts, num_carry, _ = map(len, layout["ft_in"].unpack())
        else:
            num_consts, num_carry = layout["num_consts"], layout["num_carry"]
        state, order = values[num_consts:][:num_carry], -1 if reverse else 1
        steps = []
        for t in range(length)[::order]:
            now = [self.sliced(value, t) for value in values[num_consts + num_carry :]]
            results = self.jaxpr(jaxpr, values[:num_consts] + state + now)
            state = results[:num_carry]
            steps.append(results[num_carry:])
        return state + [self.stacked(column[::order]) for column in zip(*steps, strict=True)]

    def sliced(self, value: Value, t: int) -> Value:
        array, error = value
        return array[t, ...], None if error is None else np.broadcast_to(error, array.shape)[t, ...]

    def stacked(self, column: Sequence[Value]) -> Value:
        arrays = np.stack([array for array, _ in column])
        if all(error is None for _, error in column):
            return arrays, None
        errors = [np.broadcast_to(0.0 if e is None else e, x.shape) for x, e in column]
        return arrays, np.stack(errors)

    def primitive(self, eqn: Any, name: str, values: list[Value]) -> list[Value]:
        arrays = [array for array, _ in values]
        slots = [n for n, array in enumerate(arrays) if _is_inexact(array.dtype)]
        types = [var.aval.dtype for var in eqn.outvars if hasattr(var.aval, "dtype")]
        # A callback, a float's bits or an inner program runs only in the dtypes it was traced in.
        rigid = "callback" in name or "bitcast" in name or _is_program([*eqn.params.values()])
        if "bitcast" in name and slots and eqn.invars[0].aval.dtype.name != self.rule.watch.dtype:
            raise Fault("reads the bits of a float")
        if name == "reduce_precision" and [*eqn.params.values()] == [8, 10]:
            self.rule.narrowest = "TF32"
        real = [dtype if rigid else self.lifted(dtype) for dtype in types]
        narrow = [_name(dtype) for dtype in real if _is_inexact(dtype) and dtype not in _WIDE]

        def bind(operands: list[Any], lift: Callable[[Any], Any]) -> list[Any]:
            params = eqn.params if rigid else {k: lift(v) for k, v in eqn.params.items()}
            if rigid:
                operands = [
                    x.astype(v.aval.dtype) for x, v in zip(operands, eqn.invars, strict=True)
                ]
            elif (
                name in jax_kinds.IN_NUMPY
                and slots
                and all(
                    d in (_WIDE[0], bool) for d in (*map(lift, types), operands[slots[0]].dtype)
                )
            ):
                return [np.asarray(jax_kinds.IN_NUMPY[name](*operands, **params))]
            params = eqn.primitive.get_bind_params(params)
            inner, params = params if isinstance(params, tuple) else ((), params)  # as in jax 0.8
            found = eqn.primitive.bind(*inner, *operands, **params)
            found = found if eqn.primitive.multiple_results else [found]
            return [np.asarray(x) if isinstance(x.dtype, np.dtype) else x for x in found]

        def run(operands: Sequence[np.ndarray]) -> list[np.ndarray]:
            replaced = dict(zip(slots, operands, strict=True))
            found = bind([replaced.get(n, x) for n, x in enumerate(arrays)], _widest)
            return [_wide(x) for x in found if _is_inexact(x.dtype)]

        results: list[Value] = [(x, None) for x in bind(arrays, self.lifted)]
        floats = [n for n, (x, _) in enumerate(results) if _is_inexact(x.dtype)]
        outputs, errors = [_wide(results[n][0]) for n in floats], [None] * len(floats)
        if self.rule.active:
            kind = jax_kinds.KINDS.get(name, "other")
            if name == "select_and_scatter_add":  # its second operand only says where
                slots = slots[:1]
            op = Step(
                name,
                "pointwise" if narrow and slots and name == "convert_element_type" else kind,
                [_wide(arrays[n]) for n in slots],
                [values[n][1] for n in slots],
                outputs,
                run,
                max(narrow, key=lambda name: UNIT.get(name, 1), default="float64"),
                decides=len(floats) < len(results) or name == "select_and_scatter_add",
            )
            outputs, errors = self.rule(op)  # type: ignore[assignment]
        for n, output, error in zip(floats, outputs, errors, strict=True):
            results[n] = np.asarray(output, self.lifted(types[n])), error
        return results


def _is_program(value: Any) -> bool:
    return (
        any(map(_is_program, value)) if isinstance(value, tuple | list) else hasattr(value, "eqns")
    )


def _is_inexact(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and (dtype.kind in "fc" or "float" in dtype.name[:6])


def _name(dtype: np.dtype) -> str:
    return "float32" if dtype == np.complex64 else dtype.name


def _widest(dtype: Any) -> Any:
    return _WIDE[dtype.kind == "c"] if _is_inexact(dtype) else dtype


def _wide(array: np.ndarray) -> np.ndarray:
    return array.astype(_widest(array.dtype), copy=False)
