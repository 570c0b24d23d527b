"""The cases that fusion makes wrong or slower."""

from collections.abc import Sequence

from fusewatch.app.dashboard.addresses import run_address
from fusewatch.app.dashboard.parts.labels import case_name
from fusewatch.app.dashboard.parts.tree import Node, command, link, muted, node, status
from fusewatch.app.tables import text
from fusewatch.app.tables.marks import SPEED, Status, Tone, compare_status
from fusewatch.app.tables.tolerance import tolerance_sentence
from fusewatch.db.document import Comparison, Run
from fusewatch.runner.history.fusion_rows import explain_command, is_wrong

CARDS_OPEN = 4
CARDS_SHOWN = 100
_WRONG = Status("🔴", "wrong", "bad")
_LOOKS_SLOWER = SPEED["unsure"]._replace(word="looks slower")


def fusion_status(row: Comparison, run: Run) -> Status:
    if is_wrong(row):
        return _WRONG if row.rate_new else SPEED["error"]
    return _LOOKS_SLOWER if row.speed == "slower" and run.kind == "nightly" else compare_status(row)


def harmed(rows: Sequence[Comparison]) -> list[Comparison]:
    """The wrong first, then the slowest."""
    found = (row for row in rows if is_wrong(row) or row.speed == "slower")
    return sorted(found, key=lambda row: (not is_wrong(row), row.diff_pct or 0))


def harm_sentence(rows: Sequence[Comparison], run: Run) -> tuple[Tone, Node]:
    if not rows:
        return "good", node("p", "No case was found to be wrong or slower for it.")
    wrong = sum(map(is_wrong, rows))
    slower = "looks slower" if run.kind == "nightly" else "is slower"
    counts = {"is wrong or does not run": wrong, slower: len(rows) - wrong}
    parts = [f"{what} in {text.count(number, 'row')}" for what, number in counts.items() if number]
    return fusion_status(rows[0], run).tone, node("p", f"Fusion {', and '.join(parts)}.")


def harm_cards(rows: Sequence[Comparison], run: Run) -> list[Node]:
    if not rows:
        return []
    cards = [_card(row, run) for row in rows[:CARDS_SHOWN]]
    content = [node("h2", "Where it does harm"), *cards[:CARDS_OPEN]]
    if len(rows) > CARDS_SHOWN:
        cards.append(muted(f"The table below marks the other {len(rows) - CARDS_SHOWN:,}."))
    if len(rows) > CARDS_OPEN:
        summary = node("summary", text.count(len(rows) - CARDS_OPEN, "more row"))
        content.append(node("details", summary, *cards[CARDS_OPEN:]))
    return content


def _card(row: Comparison, run: Run) -> Node:
    verdict = fusion_status(row, run)
    if is_wrong(row):
        what = text.capitalised(tolerance_sentence(row))
    else:
        rates = f"{text.rate(row.rate_new)} samples per second against {text.rate(row.rate_old)} unfused"
        what = f"{text.diff(row.diff_pct)}: {rates}."
    name = link(f"{case_name(row)}, {text.inert(row.new.variant)}", run_address(run.run, row=row.id))
    return node(
        "article",
        node("h3", status(verdict), " ", name),
        *(node("p", text.one_line(line)) for line in (what, *row.reasons)),
        command(text.inert(explain_command(row))),
        className=f"card {verdict.tone}",
    )
