"""The site, opened from disk in a real browser."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support import ROOT

import fidelity
from fidelity.ledger import append, store
from fidelity.ledger.selftest import SelfTest

SUITES = """
import torch, fidelity

def port(x):
    return {result}

def declare(name, subject):
    sides = {{"subject": ("torch", subject), "reference": ("torch", torch.sin)}}
    inputs = {{"x": fidelity.Input("N")}}
    return fidelity.Operation(name, **sides, inputs=inputs, output="N", sizes={{"N": (5, 5)}})

sine, other = declare("sine", port), declare("other", lambda x: x.sin())
"""


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """A project's sites for a real drifted run and a real broken one, each with a suite skipped."""
    folder = tmp_path_factory.mktemp("team")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        Path("pyproject.toml").write_text('[tool.fidelity]\nsuites = ["mine.py"]\n')
        Path("mine.py").write_text(SUITES.format(result="x.sin()"))
        fidelity.record(cases=0)
        lossy = "x.sin() * (1 + 2**-22 * (x.dtype == torch.float32))"
        for name, result in (("drifted", lossy), ("broken", "x.sin() * 1.001")):
            Path("mine.py").write_text(SUITES.format(result=result))
            run = fidelity.check(cases=0, skip=["other"])
            assert run.suites[0].verdict == name
            Path(f"{name}.json").write_text(run.model_dump_json())
            fidelity.report(name, [f"{name}.json"])
    return folder


def visit(page, site, name="index"):
    page.goto(next(site.glob(f"{name}*.html")).as_uri())


def test_every_link_resolves_and_every_file_is_linked(site, team):
    for folder in (site, team / "broken"):
        pages = {file.name: file.read_text() for file in folder.glob("*.html")}
        links = {
            link for text in pages.values() for link in re.findall(r'href="([^"#][^"]*)"', text)
        }
        targets = [link.partition("#") for link in links - {"data:,"}]
        assert {name for name, _, _ in targets} == {file.name for file in folder.iterdir()}
        assert all(f'id="{place}"' in pages[name] for name, _, place in targets if place)
        named = {name for text in pages.values() for name in re.findall(r"[\w/-]+\.npz", text)}
        assert named <= links


def test_each_kind_of_page_loads_cleanly_and_fits_a_phone(site, team, page):
    kinds = {
        file.stem if file.stem.startswith(("result", "suite")) else file.stem.split("-")[0]: file
        for file in site.glob("*.html")
    }
    assert len(kinds) >= 12
    for file in [*kinds.values(), team / "drifted" / "index.html", team / "broken" / "index.html"]:
        page.goto(file.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, file.name


def test_the_statement_is_the_ledgers_and_says_what_it_excuses(site, page):
    section = store.for_reading(None).head.sections[0]
    rows = [row for row in section.rows if (row.mode, row.reference) == ("default", "dcls")]
    visit(page, site)
    quote = page.locator("blockquote")
    expect(quote).to_contain_text(f"On {rows[0].cases:,} cases in float32, mode default")
    expect(quote).to_contain_text("With none excused")
    readme = (ROOT / "ledger" / "README.md").read_text()
    assert quote.inner_text().splitlines()[0] in readme[:1500].replace("\\", "")
    for words in ("DCLS 0.1.1", "sparx-fidelity 0.1.0", "batch 256, 140 x 256", "derived"):
        expect(page.locator("main")).to_contain_text(words)
    assert max(row.raw for row in rows) > 1000 * max(row.score for row in rows)
    quote.get_by_role("link", name="delay out of range").click()
    expect(page.locator(".banner")).to_contain_text("treats a delay outside its range")
    expect(page.locator("main")).to_contain_text("dcls has it, as a convention")


def test_a_witness_opens_at_its_row_and_shows_the_departure_and_the_error(site, page):
    visit(page, site, "suite-delayed-dense-" + "[0-9a-f]" * 8)
    page.locator("summary", has_text="deployed:").click()
    row = page.locator("details[open] tr", has_text="sparx vs dcls, float64").last
    row.scroll_into_view_if_needed()
    for part in (row.get_by_role("link").first, row.locator(".meter"), row.get_by_text("case")):
        expect(part).to_be_in_viewport(ratio=1)
    row.get_by_role("link", name="case", exact=True).click()
    expect(page.locator(":target h2")).to_contain_text("float64 / sparx vs dcls / bias gradient")
    expect(page.locator(":target h2")).to_be_in_viewport()
    expect(page.locator(":target")).to_contain_text("This score excuses")
    expect(page.locator(":target .ring").first).to_be_attached()
    for file in site.glob("witness-*.html"):
        for use in file.read_text().split('<section class="use"')[1:]:
            values = re.findall(
                r"<dd>([^<]*)</dd>", use.partition("facts values")[2].partition("</dl>")[0]
            )
            assert len(set(values)) > 1 or "less than float64 can show" in use, file.name


def test_a_row_has_its_own_history_and_a_reason_stays_text(tmp_path, page, nasty, failed_run):
    shutil.copytree(ROOT / "ledger", tmp_path / "ledger")
    with append.locked(tmp_path / "ledger") as ledger:
        section = ledger.head.sections[0]
        first = section.rows[0]
        rows = [first.model_copy(update={"tolerance": 15}), *section.rows[1:]]
        changes = {"environment": section.environment | {"jax": nasty}, "rows": rows}
        append.append(ledger, [section.model_copy(update=changes)], {}, nasty)
    (tmp_path / "run.json").write_text(failed_run.model_dump_json())
    site = fidelity.report(
        tmp_path / "site", [tmp_path / "run.json"], ledger=tmp_path / "ledger"
    ).parent
    shown = nasty.replace("\x1b", r"\x1b")
    visit(page, site)
    expect(page.locator(".failure").first).to_contain_text(shown)
    visit(page, site, "history")
    newest = page.locator("article").first
    expect(newest.locator("p").first).to_have_text(shown)
    expect(newest).to_contain_text("1 row moved; 1 limit loosened; the environment changed")
    newest.locator("summary").click()
    newest.get_by_role("link").click()
    for words in ("loosened", f"{first.tolerance:g} → 15", shown):
        expect(page.locator("tbody tr").first).to_contain_text(words)
    expect(page.locator("tbody tr").last).to_contain_text("added")


def test_a_drifted_run_leads_with_before_after_and_what_was_skipped(team, page):
    visit(page, team / "drifted")
    expect(page.locator("h1")).to_have_text("What failed")
    expect(page.locator(".failure")).to_contain_text("port lost accuracy")
    cells = page.locator(".failure tbody tr").first.locator("td").all_text_contents()
    before, after, factor = (float(cell.split()[0]) for cell in cells[1:])
    assert factor == pytest.approx(after / before, rel=0.1)
    assert factor > 1.7
    expect(page.locator("main")).to_contain_text("not run: other")
    expect(page.locator("blockquote")).to_have_count(0)
    expect(page.locator("nav")).not_to_contain_text("Explorer")
    page.click(".more")
    expect(page.locator("details[open] .facts")).to_contain_text("torch")


def test_from_a_red_job_to_the_cause_by_keyboard_and_with_no_ledger(team, page, cli):
    visit(page, team / "broken")
    expect(page.locator(".failure b").first).to_contain_text("port is another function than sin")
    expect(page.locator(".failure b").first).to_be_in_viewport()
    expect(page.locator(".failure")).to_contain_text("times its tolerance")
    tick, meter = (page.locator(each).bounding_box() for each in (".meter b", ".meter"))
    assert tick["x"] - meter["x"] < meter["width"] / 10
    page.locator("a[download]").focus()
    download = page.locator("a[download]").get_attribute("href")
    page.keyboard.press("Tab")
    expect(page.locator(".command code")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".command button")).to_have_text("Copied")
    command = page.evaluate("navigator.clipboard.readText()")
    for file in (team / "broken" / download, team / "mine.py"):
        shutil.copy(file, ".")
    Path("pyproject.toml").write_text('[tool.fidelity]\nsuites = ["mine.py"]\n')
    assert "another function" in cli(*shlex.split(command)[1:], expect=1)

    # Without a ledger, its site is not the package's.
    names = {file.name for file in fidelity.report("site", [team / "broken.json"]).parent.iterdir()}
    assert download in names
    assert not any(name.startswith(("explorer", "suite", "witness")) for name in names)


def test_the_audits_counterexamples_can_be_replayed(site, page, cli):
    visit(page, site, "result-published")
    expect(page.locator("blockquote")).to_contain_text("sparx-fidelity 0.1.0")
    expect(page.locator(".banner")).to_contain_text("claim of sparxml 0.1.1")
    shutil.copy(site / page.locator("a[download]").first.get_attribute("href"), ".")
    output = cli(*shlex.split(page.locator(".command code").first.inner_text())[1:])
    assert "breaking a claimed bound of 2.4e-7 in the gaussian output" in output


def test_a_self_tests_misses_lead(tmp_path, page, team):
    test = SelfTest.model_validate_json((ROOT / "ledger" / "results" / "selftest.json").read_text())
    missed = next(t for t in test.trials if t.role == "defect").model_copy(
        update={"caught_by": None}
    )
    file = tmp_path / "weak.json"
    file.write_text(test.model_copy(update={"trials": [*test.trials, missed]}).model_dump_json())
    page.goto(fidelity.report(tmp_path / "site", [file], ledger=team / "ledger").as_uri())
    expect(page.locator(".failure")).to_contain_text(f"{missed.name}” was MISSED")


def test_a_saved_run_can_publish_no_other_file(tmp_path, failed_run, team):
    secret = tmp_path / "0123abcd.npz"
    secret.write_text("private")
    run = tmp_path / "run.json"
    run.write_text(failed_run.model_dump_json().replace('"file":null', f'"file":"{secret}"'))
    site = fidelity.report(tmp_path / "site", [run], ledger=team / "ledger").parent
    assert not (site / secret.name).exists()
    assert "was not beside the saved run" in (site / "index.html").read_text()


def test_a_report_imports_no_framework_and_overwrites_only_its_own_pages(cli, tmp_path, team):
    shutil.copytree(team / "ledger", "ledger")
    imports = cli("report", "--out", "site", env={"PYTHONPROFILEIMPORTTIME": "1"}).split()
    assert "jinja2" in imports
    assert not {"jax", "torch"} & set(imports)
    (tmp_path / "site" / "index.html").write_text("my own page")
    with pytest.raises(fidelity.CannotJudge, match="not from an earlier report"):
        fidelity.report("site")
