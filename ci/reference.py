"""Print docs/reference.md, from the docstrings of the public names and the commands' help."""

import importlib
import inspect
import re
from collections.abc import Iterator
from typing import Any

import typer

from fidelity.cli.app import app
from sparx.train import command

MODULES = {
    "fidelity": (),
    "sparx.nn": (),
    "sparx.functional": (),
    "sparx.nnx": (),
    "sparx.surrogate": ("ATan", "Sigmoid"),
    "sparx.models": ("SpikingMLP",),
    "sparx.interop": (),
    "sparx.datasets": ("Recordings", "read_shd", "bin_events", "download_shd", "download_ssc"),
    "sparx.train": (),
}
"""With their public names, where they have no `__all__`."""
METHODS = {
    *("__call__", "step", "initialize_carry", "snn_delays", "of", "network", "rates"),
    *("batch", "split", "cases", "assert_holds"),
}


def signature(thing: Any) -> str:
    def word(each: inspect.Parameter) -> str:
        plain = isinstance(each.default, bool | int | float | str | tuple | None)
        default = f"={each.default!r}" if plain else "=..." * (each.default is not each.empty)
        stars = "*" * (each.kind == each.VAR_POSITIONAL) + "**" * (each.kind == each.VAR_KEYWORD)
        return stars + each.name + default

    if inspect.isclass(thing) and issubclass(thing, Exception):
        return ""
    own = thing.__init__ if "nnx" in thing.__module__ and inspect.isclass(thing) else thing
    words: list[str] = []
    for each in inspect.signature(own).parameters.values():
        if each.name in ("self", "parent") or (each.name == "name" and hasattr(thing, "apply")):
            continue
        if each.kind == each.KEYWORD_ONLY and not any(w.startswith("*") for w in words):
            words.append("*")
        words.append(word(each))
    return f"({', '.join(words)})"


def text(thing: Any) -> str:
    """Its docstring, with each list of arguments as a Markdown list, and code that is not run."""
    prose, _, listed = re.split(
        r"(\n\n(?:Args|Attributes):\n|\Z)", inspect.getdoc(thing) or "", maxsplit=1
    )
    listed = re.sub(r"^    (\w+):", r"- `\1`:", re.sub(r"\n {8}", " ", listed), flags=re.M)
    if not prose or prose.startswith(f"{thing.__name__}("):
        raise SystemExit(f"{thing.__qualname__} has no docstring")
    return f"{prose.replace('```python', '```py')}\n\n{listed}".strip()


def library() -> Iterator[str]:
    for name, chosen in MODULES.items():
        module = importlib.import_module(name)
        yield f"## `{name}`\n\n{inspect.getdoc(module)}"
        for member in sorted(chosen or module.__all__, key=str.lower):
            thing = getattr(module, member)
            if not callable(thing):
                yield f"### `{member}`\n\n{thing.meaning}"
            elif thing.__name__ != member:
                yield f"### `{member}`\n\nAnother name for `{thing.__name__}`."
            else:
                called = (
                    "" if hasattr(thing, "model_fields") else f"`{member}{signature(thing)}`\n\n"
                )
                yield f"### `{member}`\n\n{called}{text(thing)}"
                methods = [m for m in sorted(METHODS) if inspect.isclass(thing) and m in dir(thing)]
                for method in filter(inspect.isroutine, (getattr(thing, m) for m in methods)):
                    yield f"`{member}.{method.__name__}{signature(method)}`: {text(method)}"


def commands() -> Iterator[str]:
    group: Any = typer.main.get_command(app)
    every: dict[str, Any] = {f"fidelity {name}": each for name, each in group.commands.items()}
    told: set[str] = set()
    yield "## Commands"
    every["sparx-train"] = typer.main.get_command(command.app)
    for name, each in every.items():
        words = [o.opts[0] if o.opts[0][0] == "-" else o.name.upper() for o in each.params]
        lines = {
            f"`{word}`": f"- `{word}`" + f": {option.help}" * bool(option.help)
            for word, option in zip(words, each.params, strict=True)
        }
        known = ", ".join(word for word, line in lines.items() if line in told)
        new = [line for line in lines.values() if line not in told] + [
            f"- As above: {known}"
        ] * bool(known)
        told |= {*lines.values()}
        yield f"### `{name}`\n\n{inspect.cleandoc(each.help)}\n\n" + "\n".join(new)


def page() -> str:
    head = "# Reference\n\n`make reference` writes this page from the docstrings."
    return "\n\n".join([head, *library(), *commands()]) + "\n"


if __name__ == "__main__":
    print(page(), end="")
