"""The manual's snippets run, its commands parse, and its links resolve."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import typer
from support import ROOT

from fidelity.cli.app import app
from sparx.train import command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def parse(words):
    if words[0] == "fidelity":
        typer.main.get_command(app).commands[words[1]].make_context(words[1], words[2:])
    elif words[0] == "sparx-train":
        typer.main.get_command(command.app).make_context(words[0], words[1:])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_works_as_written(page, cli):
    text, names, output = page.read_text(), {}, ""
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    for language, option, code in re.findall(r"^```(\w+) ?([^\n]*)\n(.*?)^```", text, re.M | re.S):
        if option.startswith("title="):
            Path(option.split('"')[1]).write_text(code)
        elif language == "python":
            Path("snippet.py").write_text(code)
            exec(compile(code, str(Path("snippet.py").absolute()), "exec"), names)
        elif language == "sh":
            for words in (shlex.split(line, comments=True) for line in code.splitlines()):
                if option.startswith("run") and words[0] == "fidelity":
                    output = cli(*words[1:], expect=int(option == "run fails"))
                else:
                    parse(words)
        elif option == "output":  # of the last command, with ... for whatever may vary
            for line in code.splitlines():
                assert re.search(".*".join(map(re.escape, line.strip().split("..."))), output), (
                    output
                )


def test_the_reference_is_that_of_todays_docstrings():
    made = runpy.run_path(str(ROOT / "ci" / "reference.py"))["page"]()
    assert made == (ROOT / "docs" / "reference.md").read_text(), "run `make reference`"
