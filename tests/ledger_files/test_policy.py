import pytest
from writer import row, section

from fidelity import suites
from fidelity.commands.gate import Gate, Selection
from fidelity.ledger import policy, store
from fidelity.ledger.changes import between
from fidelity.ledger.schema import Revision
from fidelity.search import results
from fidelity.search.plan import Task, run_task
from fidelity.text import figure, markdown


@pytest.mark.parametrize(
    ("measured", "verdict"),
    [
        (row(), "identical"),
        (row(bits="1", typical=0.14), "within"),
        (row(bits="1", typical=0.2), "drifted"),
        (row(bits="1", typical=0.05), "improved"),
        (row(score=8.1), "broken"),
        (row(score=float("inf")), "broken"),
    ],
)
def test_verdicts(measured, verdict):
    assert policy.verdict(measured, row()) == verdict


@pytest.mark.parametrize(
    ("measured", "tolerance", "limit", "loosened"),
    [
        (row(score=1, typical=0.05), 6, 0.085, 0),
        (row(score=2.3), 7, 0.15, 0),
        (row(score=2.3, cases=100_000), 6, 0.15, 0),
        (row(score=1, cases=10), 8, 0.15, 0),  # too shallow to tighten
        (row(score=7, typical=0.14), 8, 0.15, 0),  # no creep
        (row(score=15, typical=0.2), 16, 0.34, 2),  # never past the ceiling
    ],
)
def test_limits_tighten_freely_and_loosen_visibly(measured, tolerance, limit, loosened):
    new = policy.next_row(measured, row())
    assert (new.tolerance, new.typical_limit) == (tolerance, limit)
    assert len(policy.loosenings(section(row()), section(new))) == loosened


def test_dropping_a_row_is_loosening():
    assert policy.loosenings(section(row()), section(row(quantity="other")))


def test_a_row_that_only_one_side_has_fails():
    suite = suites.find("delayed-dense")
    gate = Gate(Selection(subject="dcls"), suite, store.for_reading(None))
    tally = run_task(gate.suite, Task(suite.inputs.landmarks()[0], fresh=1))
    ran = next(iter(tally.rows))
    del gate.rows[ran]
    verdicts = {r.key: r.verdict for r in results.verdicts(gate.suite, tally, gate.rows)}
    assert verdicts[ran] == "unrecorded"
    assert {verdicts[key] for key in gate.rows.keys() - tally.rows.keys()} == {"missing"}


def test_a_diff_puts_the_worst_first():
    def revision(*rows):
        fields = {"parent": None, "hash": "", "date": "", "commit": None, "reason": ""}
        return Revision(format=1, number=1, sections=[section(*rows)], **fields)

    changes = [
        {},
        {"bits": "1"},
        {"typical": 0.11},
        {"typical": 0.14},
        {"tolerance": 9},
        {"score": 9},
    ]
    old = revision(*(row(quantity=str(n)) for n in range(6)))
    new = revision(*(row(quantity=str(n), **change) for n, change in enumerate(changes)))
    diff = between("old", old, "new", new)
    assert [change.row[-1] for change in diff.changes] == list("54321")
    assert diff.unchanged == 1


def test_text_stays_text_in_markdown():
    assert markdown("a|b `c` <i> [x](y)\n") == r"a\|b \`c\` &lt;i&gt; \[x\](y)\\n"


def test_figures():
    assert [figure(v) for v in (0, 0.834, 12.3, 99.7, 3.14e6, 2e-7)] == [
        "0",
        "0.83",
        "12",
        "100",
        "3.1e6",
        "2e-7",
    ]
