from pathlib import Path
from xml.etree import ElementTree

from markdown_it import MarkdownIt

from fidelity.reports import ci, terminal


def test_the_summary_has_the_verdict_the_moved_rows_the_cause_and_the_replay(failed_run):
    text = ci.summary(failed_run)
    html = MarkdownIt("commonmark").enable("table").render(text)
    assert text.startswith("## fidelity check fails")
    assert html.count("<tr>") == 3
    assert "the environment differs" in html
    assert "replay: fidelity compare failures/1.npz\n</code>" in html
    assert "<script>" not in html
    assert html.count("&lt;script&gt;alert(1)&lt;/script&gt; | ``` ]]&gt; [red]\\x1b[2J") >= 3


def test_junit_has_one_test_a_row(failed_run):
    (suite,) = ElementTree.fromstring(ci.junit(failed_run))
    assert len(suite) == int(suite.get("tests")) == len(failed_run.suites[0].results)
    assert len(suite.findall("testcase/failure")) == int(suite.get("failures")) == 2
    assert "]]> [red]" in suite.find("testcase/failure").text


def test_the_terminal_gets_no_markup(failed_run, capsys):
    terminal.show(failed_run)
    output = capsys.readouterr().out
    assert r"[red]\x1b[2J" in output
    assert "\x1b" not in output


def test_both_are_written_when_nothing_could_be_judged(cli):
    cli("check", "--ledger", "absent", "--markdown", "out/a.md", "--junit", "out/a.xml", expect=2)
    assert "could not judge: there is no ledger" in Path("out/a.md").read_text()
    assert ElementTree.parse("out/a.xml").find("testsuite/testcase/error") is not None
