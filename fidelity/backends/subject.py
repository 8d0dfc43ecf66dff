"""An implementation under test, and where to find it."""

import functools
import importlib
import sys
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fidelity.backends import limits, load
from fidelity.backends.call import Answer, Call, Defect, Fault, Watch, is_float, summary
from fidelity.backends.foreign import Interpreter
from fidelity.backends.load import Runner
from fidelity.errors import CannotJudge


def is_module(side: Any) -> bool:
    return "torch" in sys.modules and isinstance(side, sys.modules["torch"].nn.Module)


@dataclass(frozen=True)
class Source:
    """A function in a file."""

    framework: str
    path: Path
    function: str
    given: Callable[..., Any] | None = field(default=None, compare=False, repr=False)
    """The function itself, where there is no need to load it."""
    token: str = field(default="", repr=False)
    """Tells given functions apart, and stays the same when one is sent to a worker."""

    @classmethod
    def of(cls, side: Any) -> "Source":
        """From a pair such as `("jax", function)`, a torch module, or what `parse` reads."""
        if isinstance(side, str) and side.count(":") > 1:
            return cls.parse(side)
        side = ("torch", side) if is_module(side) else side
        framework, function = side if isinstance(side, tuple | list) and len(side) == 2 else ("", 0)
        if not isinstance(framework, str) or not callable(function):
            raise CannotJudge(
                f"a side is a pair such as ('jax', function), or a torch module, not {side!r:.80}"
            )
        if (framework := framework.lower()) not in load.FRAMEWORKS:
            raise CannotJudge(
                f"the framework {framework!r} is not one of {', '.join(load.FRAMEWORKS)}; to "
                "compare outputs, wrap it in a function of NumPy arrays and give ('numpy', that)"
            )
        if is_module(function) and framework != "torch":
            raise CannotJudge(f"a torch module's framework is 'torch', not {framework!r}")
        file = getattr(getattr(function, "__code__", None), "co_filename", "")
        name = getattr(function, "__name__", type(function).__name__ * is_module(function))
        return cls(framework, Path(file), name, function, uuid.uuid4().hex)

    @classmethod
    def parse(cls, spec: str) -> "Source":
        """Read `jax:FILE.py:FUNCTION` or `torch:FILE.py:FUNCTION`."""
        framework, _, rest = spec.partition(":")
        file, _, function = rest.rpartition(":")
        if framework.lower() not in load.FRAMEWORKS or not file or not function:
            raise CannotJudge(
                f"subject {spec!r} is not built in, and is not of the form jax:FILE.py:FUNCTION "
                "or torch:FILE.py:FUNCTION"
            )
        path = Path(file).expanduser()
        if not path.is_file():
            raise CannotJudge(f"the subject's file {file} does not exist")
        return cls(framework.lower(), path.absolute(), function)

    @property
    def name(self) -> str:
        """What a ledger calls it: no folders, so that rows do not depend on the checkout."""
        return f"{self.framework}:{self.path.name}:{self.function}"


@dataclass(frozen=True, eq=False)
class Subject:
    """One implementation. It is judged against the oracle, and against `peer` if named."""

    name: str
    source: Source
    peer: str | None = None
    modes: tuple[str, ...] = ()
    """Those that it runs, by default all."""
    keywords: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Further arguments for some modes. Those under `""` are for every mode."""
    lifted: bool = False
    """Whether it also runs lifted to float64, to see if it is the same function."""
    python: str | None = None
    """Another interpreter to run it in."""
    lent: tuple[str, ...] = ()
    """Packages of ours that the other interpreter gets, unless it has its own of that name."""
    defect: Defect | None = None
    title: str = ""
    """What it is, if its function's name does not say."""

    def load(self) -> Runner:
        """Import the function, once in each process."""
        return _load(self.source, self.python, self.lent)

    def run(self, call: Call, mode: str = "", watch: Watch | None = None) -> Answer:
        runner = self.load()
        # Another interpreter is timed through its socket.
        with limits.enforced(self.name, timed=not self.python):
            return self._run(runner, call, mode, watch)

    def _run(self, runner: Runner, call: Call, mode: str, watch: Watch | None) -> Answer:
        if self.keywords:
            own = {**self.keywords.get("", {}), **self.keywords.get(mode, {})}
            call = call._replace(keywords={**call.keywords, **own})
        if not self.defect:
            return runner(call, watch)
        call = call._replace(defect=self.defect)
        if watch:
            return runner(call, watch)
        # A defect can only be planted in a lifted run, whose results are then rounded.
        dtype = next(array.dtype for array in call.arrays.values() if is_float(array))
        values = runner(call.lifted(dtype.name), Watch(dtype.name)).values
        return Answer({k: v.astype(dtype) if is_float(v) else v for k, v in values.items()})

    def obstacle(self, dtype: str) -> str | None:
        """Why this machine cannot run it in `dtype`, whatever its code."""
        if self.source.framework != "jax" or self.python or dtype != "float16":
            return None
        from fidelity.backends import jax_run

        return None if jax_run.has_float16() else "XLA cannot compile it for this instruction set"

    def facts(self, libraries: tuple[str, ...], device: str) -> dict[str, str]:
        """Describe the interpreter that it was loaded in."""
        asked: Any = {"libraries": libraries, "framework": self.source.framework, "device": device}
        if not self.python:
            return load.facts(lent=self.lent, **asked)
        try:
            return _interpreter(self.python, self.lent).ask(**asked)
        except Fault as error:
            raise CannotJudge(
                f"{self.python}: {str(error).removeprefix('CannotJudge: ')}"
            ) from None


def forget() -> None:
    """Let go of the functions that have run, and so of the models that they hold."""
    _load.cache_clear()
    if jax_run := sys.modules.get("fidelity.backends.jax_run"):
        jax_run.forget()


_interpreter = functools.cache(Interpreter)


@functools.lru_cache(maxsize=64)
def _load(source: Source, python: str | None, lent: tuple[str, ...]) -> Runner:
    if source.given is not None and not python:
        return load.wrap(source.framework, source.given)
    loader = _interpreter(python, lent).load if python else load.load
    try:
        if not python:
            importlib.import_module(source.framework)
        with limits.enforced(f"loading {source.path}", limits.LOADING, timed=not python):
            return loader(source.framework, str(source.path), source.function)
    except CannotJudge:
        raise
    except (Exception, SystemExit) as error:
        where = f" in {python}" if python else ""
        raise CannotJudge(f"cannot load {source.path}{where}: {summary(error)}") from None
