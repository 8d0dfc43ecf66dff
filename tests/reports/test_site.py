"""The site, opened from disk in a real browser."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support import ROOT

import fidelity
from fidelity.ledger import append


@pytest.fixture(scope="module")
def site(tmp_path_factory, failed_run, nasty):
    folder = tmp_path_factory.mktemp("report")
    shutil.copytree(ROOT / "ledger", folder / "ledger")
    with append.locked(folder / "ledger") as ledger:
        section = ledger.head.sections[0]
        changed = section.model_copy(update={"environment": section.environment | {"jax": nasty}})
        append.append(ledger, [changed], {}, nasty)
    (folder / "run.json").write_text(failed_run.model_dump_json())
    return fidelity.report(folder / "site", [folder / "run.json"], ledger=folder / "ledger").parent


@pytest.fixture(scope="module")
def browser():
    found = [path for name in ("chromium", "google-chrome") if (path := shutil.which(name))]
    if not found and not os.environ.get("CI"):
        pytest.skip("neither chromium nor google-chrome is on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found[0])


@pytest.fixture
def page(browser):
    page, problems = browser.new_page(viewport={"width": 390, "height": 900}), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))
    yield page
    page.close()
    assert not problems


def test_every_link_resolves_and_every_page_is_linked(site):
    links = {
        link for file in site.iterdir() for link in re.findall(r'href="([^"]+)"', file.read_text())
    }
    assert links - {"data:,"} == {file.name for file in site.iterdir()}


def test_each_kind_of_page_loads_cleanly_and_fits_a_phone(site, page):
    kinds = {
        file.stem if "result" in file.name else file.stem.split("-")[0]: file
        for file in site.iterdir()
    }
    assert len(kinds) >= 8
    for file in kinds.values():
        page.goto(file.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, file.name


def test_a_reason_stays_text_and_a_failed_run_leads(site, page, nasty):
    page.goto((site / "history.html").as_uri())
    expect(page.locator("article p").first).to_have_text(nasty.replace("\x1b", r"\x1b"))
    expect(page.locator("article").first).to_contain_text("the environment changed")
    page.goto((site / "index.html").as_uri())
    expect(page.locator(".banner")).to_contain_text("Fails")


def test_dragging_and_the_keyboard_change_the_reading(site, page):
    page.goto((site / "explorer.html").as_uri())
    before, handle = page.locator("#reading").text_content(), page.locator(".handle").first
    handle.hover()
    page.mouse.down()
    page.mouse.move(200, handle.bounding_box()["y"])
    page.mouse.up()
    dragged = page.locator("#reading").text_content()
    handle.press("End")
    assert float(before) < float(dragged) < float(page.locator("#reading").text_content())


def test_learn_lines_them_up(site, page):
    page.goto((site / "explorer.html").as_uri())
    page.click("#learn")
    expect(page.locator("#width")).to_have_text("0 (deployed)", timeout=120_000)
    expect(page.locator("#delays")).to_have_text("45, 32, 20")
    expect(page.locator("#reading")).to_have_text("1.800")


def test_a_report_imports_no_framework_and_overwrites_only_its_own_pages(cli, tmp_path):
    imports = cli("report", "--out", "site", env={"PYTHONPROFILEIMPORTTIME": "1"}).split()
    assert "jinja2" in imports
    assert not {"jax", "torch"} & set(imports)
    (tmp_path / "site" / "index.html").write_text("my own page")
    assert "not from an earlier report" in cli("report", "--out", "site", expect=2)
