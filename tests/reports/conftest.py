import os
import shutil

import pytest
from playwright.sync_api import sync_playwright
from support import ROOT

import fidelity
from fidelity.ledger import store
from fidelity.ledger.run import Failure, Result, Run, SuiteRun
from fidelity.ledger.schema import Row


@pytest.fixture(scope="session")
def nasty():
    return "<script>alert(1)</script> | ``` ]]> [red]\x1b[2J"


@pytest.fixture(scope="session")
def failed_run(nasty):
    """The shipped rows as a run in which the first is broken and the second has drifted."""
    section = store.for_reading(None).head.sections[0]
    verdicts = ["broken", "drifted"] + ["identical"] * len(section.rows)
    results = [
        Result(
            **row.model_dump(include=set(Row.model_fields)),
            verdict=verdict,
            recorded_typical=0.01,
        )
        for row, verdict in zip(section.rows, verdicts, strict=False)
    ]
    failure = Failure(
        row=results[0].key.label(section.suite),
        blamed=nasty,
        tolerance=1,
        found=results[0].worst,
        scores={},
        wrong=[],
        reference="oracle",
        fault=None,
        also=[],
        replay="fidelity compare failures/1.npz",
    )
    shared = section.model_dump(include={"suite", "owner", "search", "environment"})
    changes = [f"jax: 0.10 -> {nasty}"]
    run = SuiteRun(
        **shared,
        revision=1,
        seconds=1,
        environment_changes=changes,
        results=results,
        failures=[failure],
    )
    return Run(command="check", suites=[run])


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    return fidelity.report(tmp_path_factory.mktemp("site"), ledger=ROOT / "ledger").parent


@pytest.fixture(scope="module")
def browser():
    found = [path for name in ("chromium", "google-chrome") if (path := shutil.which(name))]
    if not found and not os.environ.get("CI"):
        pytest.skip("neither chromium nor google-chrome is on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found[0])


@pytest.fixture
def page(browser):
    """A phone's, which must show no error and fetch nothing."""
    clipboard = ["clipboard-read", "clipboard-write"]
    page = browser.new_page(
        viewport={"width": 390, "height": 800}, has_touch=True, permissions=clipboard
    )
    problems = []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))
    yield page
    page.close()
    assert not problems
