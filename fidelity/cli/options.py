"""Options, declared once so that they mean the same on every command."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option


def _option(flag: str, metavar: str, text: str, **limits: Any) -> Any:
    return Option(flag, metavar=metavar, help=text, show_default=False, **limits)


# Lists, so that a second one can be refused.
Suite = Annotated[
    list[str] | None, _option("--suite", "NAME", "Only this suite, or the one in FILE.py.")
]
Subject = Annotated[
    list[str] | None,
    _option("--subject", "SPEC", "A built-in one, jax:FILE.py:FUNCTION or torch:FILE.py:FUNCTION."),
]
Ledger = Annotated[
    Path | None,
    _option("--ledger", "DIR", "By default the project's ledger/, else the one in the package."),
]
Skip = Annotated[
    list[str] | None,
    _option("--skip", "NAME", "Go without this suite, recorded subject or dtype. Repeatable."),
]
Device = Annotated[str, Option("--device", metavar="NAME", help="cpu or cuda, for every side.")]
Precision = Annotated[
    str,
    Option(
        "--precision", metavar="NAME", help="Of products: highest, or each framework's default."
    ),
]
Seed = Annotated[int, Option("--seed", metavar="N", help="Decides the fresh cases.")]
Cases = Annotated[int | None, _option("--cases", "N", "Fresh cases for each suite.", min=0)]
Jobs = Annotated[
    int | None, _option("--jobs", "N", "Worker processes. They never change the result.", min=1)
]
Failures = Annotated[
    Path, Option("--failures", metavar="DIR", help="Where failing cases are saved.")
]
Reason = Annotated[
    str | None, _option("--reason", "TEXT", "Why. Needed if a limit would be loosened.")
]
Dtype = Annotated[
    str | None,
    _option("--dtype", "NAME", "Such as float64. By default the suite decides from the file."),
]
Json = Annotated[Path | None, _option("--json", "FILE", "Also write the results as JSON.")]
Scale = Annotated[
    str | None,
    _option("--scale", "NAME", "element, or window for a subject that uses a transform."),
]
Python = Annotated[
    Path | None, _option("--python", "PATH", "Run the subject in this other interpreter.")
]
Reference = Annotated[
    str | None, _option("--reference", "NAME", "A built-in subject, or oracle, to compare with.")
]
Absolute = Annotated[
    float | None, _option("--absolute", "X", "Claim this absolute tolerance for every quantity.")
]
Relative = Annotated[
    float | None, _option("--relative", "X", "Claim this relative tolerance for every quantity.")
]
Domain = Annotated[
    list[str] | None,
    _option("--domain", "KEY=VALUE", "Part of the domain, such as steps=10,100. Repeatable."),
]
Tables = Annotated[bool, Option("--tables", help="Print every row, and not only what moved.")]
Markdown = Annotated[Path | None, _option("--markdown", "FILE", "Also write a summary.")]
Junit = Annotated[Path | None, _option("--junit", "FILE", "Also write JUnit XML.")]
Scheduler = Annotated[
    str | None, _option("--scheduler", "ADDRESS", "Search on this Dask cluster, not locally.")
]


def adding(source: Callable[..., Any]) -> Callable[[Any], Any]:
    """Give a command the keyword-only parameters of `source`, in place of its `**` parameter."""

    def decorate(command: Any) -> Any:
        *own, _ = inspect.signature(command).parameters.values()
        more = [
            p for p in inspect.signature(source).parameters.values() if p.kind is p.KEYWORD_ONLY
        ]
        command.__signature__ = inspect.Signature([*own, *more])
        command.__annotations__ = {each.name: each.annotation for each in (*own, *more)}
        return command

    return decorate
