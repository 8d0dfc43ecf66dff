"""Two or three sides as functions of the same arguments, whichever of them are torch modules."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fidelity.backends.call import Arrays, Call, is_float
from fidelity.backends.subject import Source, is_module
from fidelity.errors import CannotJudge
from fidelity.text import listed

PARAMS = "params"


class Sides:
    """The subject, the reference, and perhaps an oracle. A module's tensors come first, by name.

    They are the reference's, if that is a module. Another module keeps whichever of its own have
    other values, so that it is judged as it is.
    """

    def __init__(self, sides: Sequence[Any]) -> None:
        self.given = [Source.of(side) for side in sides]
        self.modules: dict[int, Any] = {
            n: s.given for n, s in enumerate(self.given) if is_module(s.given)
        }
        self.owner: Any = self.modules.get(1, next(iter(self.modules.values()), None))
        self.names: dict[int, dict[str, str]] = {}
        self.first: dict[str, str] = {}
        """Each name, with the first name of the same tensor."""
        self.shared: list[str] = []
        """The tensors that every side uses."""
        self.learned: list[str] = []
        """Those of them that have gradients."""
        if self.owner is None:
            return
        from fidelity.backends.modules import State

        state = State(self.owner)
        self.first = state.first
        own = {name: name for name in state.first.values()}
        self.names = {
            n: own if module is self.owner else State(module).paired_with(state)
            for n, module in self.modules.items()
        }
        everywhere = set(own).intersection(*(names.values() for names in self.names.values()))
        self.shared = [name for name in own if name in everywhere]
        self.learned = [name for name in self.shared if state.tensors[name].requires_grad]

    @property
    def params(self) -> Arrays:
        if not self.first:
            return {}
        from fidelity.backends.modules import State

        return State(self.owner).arrays

    @property
    def notes(self) -> list[str]:
        """What a pass does not show."""
        params = self.params
        unpaired = [name for name in params if name not in self.shared]
        fixed = [name for name in self.shared if name not in self.learned]
        flat = [
            k for k in fixed if is_float(params[k]) and any((params[k] == n).all() for n in (0, 1))
        ]
        return [
            f"{listed(unpaired)} could not be paired with the other module's, so no gradient or "
            "update of those was compared"
        ] * bool(unpaired) + [
            f"a port that ignored {listed(flat)} might pass, since those hold only zeros or ones"
        ] * bool(flat)

    def call(self, arguments: dict[str, Any]) -> Call:
        if not self.first:
            return Call(arguments)
        params = dict.fromkeys(self.first) | self.params
        tied = {f"{PARAMS}.{k}": f"{PARAMS}.{v}" for k, v in self.first.items() if k != v}
        return Call({PARAMS: params, **arguments}, tied=tied)

    def sources(self, returned: Sequence[str] = ()) -> list[Source]:
        """The modules also give the tensors that are `returned`, as they are after the call."""
        found = list(self.given)
        for n, module in self.modules.items():
            from fidelity.backends.modules import Function

            function = Function(module, self.names[n] if self.first else None, returned)
            found[n] = replace(found[n], given=function, token=f"{found[n].token}{returned}")
        return found

    def require_arguments(self, count: int) -> None:
        for n, source in enumerate(self.given if self.first else ()):
            try:
                signature = inspect.signature(source.given)  # type: ignore[arg-type]
            except ValueError:
                continue
            try:
                signature.bind(*range(count + (n not in self.modules)))
            except TypeError:
                raise CannotJudge(
                    f"beside a module, {source.function or 'a function'} must take the module's "
                    "tensors first, as a dict by their state_dict names: f(params, *inputs)"
                ) from None
