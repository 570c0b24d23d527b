"""What fusion buys, where it does harm, and how that moved."""

from collections import Counter
from collections.abc import Sequence

from dash import html
from dash.development.base_component import Component

from fusewatch.app.dashboard.addresses import Query, address, case_address, run_address
from fusewatch.app.dashboard.charts import sparkline, trend
from fusewatch.app.dashboard.elements import (
    DiffBars,
    Node,
    Tree,
    case_name,
    choices,
    command,
    link,
    muted,
    node,
    status,
    steps,
)
from fusewatch.app.tables import sentences, text
from fusewatch.app.tables.marks import SPEED, Status, Tone, compare_status
from fusewatch.app.tables.sentences import tolerance_sentence
from fusewatch.db import Database
from fusewatch.db.document import Comparison, Run
from fusewatch.runner.history.fusion import Fusion, read_fusion
from fusewatch.runner.history.fusion_rows import explain_command, is_wrong
from fusewatch.runner.history.lines import percent, power, ratio_log

CARDS_OPEN = 4
CARDS_SHOWN = 100
_WRONG = Status("🔴", "wrong", "bad")
_LOOKS_SLOWER = SPEED["unsure"]._replace(word="looks slower")

OPS_IN_ROW = 3
OPS_IN_TOTAL = 8

_NOT_IN_TURNS = (
    "A nightly times each variant in turns with the yardstick, but not with the other variants. So these "
    "gains have no interval, and a few percent may be the machine's drift."
)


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


def graph_totals(rows: Sequence[Comparison]) -> list[Node]:
    old, new = Counter[str](), Counter[str]()
    for row in rows:
        if row.ops_old is not None and row.ops_new is not None:
            old.update(row.ops_old)
            new.update(row.ops_new)
    if not old:
        return []
    total = node("p", f"In all, the graphs go from {text.count(old.total(), 'op')} to {new.total():,}.")
    return [total, *_op_changes(old, new, OPS_IN_TOTAL)]


def gain_table(fusion: Fusion, rows: Sequence[Comparison]) -> Node:
    bars = DiffBars(row.diff_pct for row in rows)
    has_past = any(len(gains) > 1 for gains in fusion.gains.values())
    head = node(
        "tr",
        node("th", "Case", scope="col"),
        node("th", "Gain", scope="col", className="amount"),
        node("td"),
        node("th", "Compare", scope="col"),
        node("th", "Ops", scope="col", className="amount"),
        node("th", "In the graph", scope="col"),
        node("th", "Over time", scope="col") if has_past else None,
    )
    ordered = sorted(rows, key=lambda row: (is_wrong(row) or row.diff_pct is None, -(row.diff_pct or 0)))
    lines = (
        node("tr", *_cells(row, fusion, bars), _past(row, fusion) if has_past else None) for row in ordered
    )
    return node("table", node("thead", head), node("tbody", *lines), className="diffs gains")


def _cells(row: Comparison, fusion: Fusion, bars: DiffBars) -> list[Node]:
    verdict = fusion_status(row, fusion.run)
    interval = None if row.low_pct is None else node("small", text.interval(row.low_pct, row.high_pct))
    counts, changes = "", []
    if row.ops_old is not None and row.ops_new is not None:
        old, new = Counter(row.ops_old), Counter(row.ops_new)
        counts = f"{old.total():,} → {new.total():,}"
        changes = _op_changes(old, new, OPS_IN_ROW) or [node("p", "The same ops", className="muted")]
    return [
        node("th", link(case_name(row), run_address(fusion.run.run, row=row.id)), scope="row"),
        node("td", text.diff(row.diff_pct), interval, className="amount"),
        bars.cell(row.diff_pct, verdict.tone),
        node("td", status(verdict)),
        node("td", counts, className="amount op-count"),
        node("td", *changes, className="op-changes"),
    ]


def _past(row: Comparison, fusion: Fusion) -> Node:
    gains = fusion.gains.get((row.case, row.batch), {})
    if len(gains) < 2:
        return node("td")
    first, *_, last = gains.values()
    moved: Node | str = f"{percent(last - first):+z,.1f}%"
    if fusion.run.kind == "nightly":
        moved = link(moved, case_address(row.case, row.batch, variant=row.new.variant, at=fusion.run.run))
    return node("td", sparkline([gains.get(run) for run in fusion.past]), moved, className="gain-past")


def _op_changes(old: Counter[str], new: Counter[str], named: int) -> list[Node]:
    lines = []
    for word, ops in (("Removed", old - new), ("Added", new - old)):
        listed = [f"{count:,}\N{NO-BREAK SPACE}{text.inert(op)}" for op, count in ops.most_common()]
        if listed:
            more = f" and {text.count(len(listed) - named, 'more kind')}" if len(listed) > named else ""
            label = node("span", f"{word} ", className="muted")
            lines.append(node("p", label, ", ".join(listed[:named]) + more, title=", ".join(listed)))
    return lines


def page(database: Database, query: Query) -> list[Component]:
    fusion = read_fusion(database, query.get("run"), query.get("variant"))
    if fusion is None:
        advice = "No recent run has measured a variant against unfused. Do so, then reload this page:"
        return [html.H1("Fusion"), Tree(node("p", advice), command("fusewatch run --variants unfused,fused"))]
    run, variant = fusion.run, fusion.variant
    by_variant: dict[str, list[Comparison]] = {}
    for row in fusion.rows:
        by_variant.setdefault(row.new.variant, []).append(row)
    sources = {f"latest {each.kind}": each.run for each in fusion.sources}
    harm = harmed(fusion.rows)
    cautions = sentences.cautions(run) + ([_NOT_IN_TURNS] if run.kind == "nightly" else [])
    tone, headline = harm_sentence(harm, run)
    card = node(
        "div",
        *(node("p", _buys(name, rows), className="headline") for name, rows in by_variant.items()),
        headline,
        muted("From ", link(f"{run.kind} {text.inert(run.run)}", run_address(run.run)), "."),
        *map(muted, sentences.setting(run)),
        className=f"card verdict {tone}",
    )
    return [
        html.H1("Fusion"),
        Tree(
            choices(
                "From",
                {label: address("/fusion", run=each) for label, each in sources.items()},
                next((label for label, each in sources.items() if each == run.run), None),
            )
            if sources
            else None,
            card,
            *(node("p", caution, className="caution") for caution in cautions),
            *harm_cards(harm, run),
            node("h2", f"What {text.inert(variant)} buys"),
            choices(
                "Variant",
                {
                    text.inert(name): address("/fusion", run=query.get("run"), variant=name)
                    for name in by_variant
                },
                text.inert(variant),
            ),
            *graph_totals(by_variant[variant]),
            *_over_time(fusion, query.get("variant")),
            node("h3", "Cases, the largest gain first"),
            gain_table(fusion, by_variant[variant]),
        ),
    ]


def _buys(variant: str, rows: list[Comparison]) -> str:
    """A wrong answer gains nothing, however soon it comes."""
    logs = [
        ratio_log(row.rate_new, row.rate_old)
        for row in rows
        if row.rate_new and row.rate_old and not is_wrong(row)
    ]
    if not logs:
        return f"No case runs rightly both as {text.inert(variant)} and unfused."
    cases = text.count(len(rows), "case")
    return (
        f"{text.inert(variant)} runs at {_times(power(sum(logs) / len(logs)))} the rate of unfused, "
        f"in the geometric mean of {cases if len(logs) == len(rows) else f'{len(logs):,} of {cases}'}."
    )


def _over_time(fusion: Fusion, variant: str | None) -> list[Node | None]:
    values = [None if mean is None else power(mean) for mean in fusion.means]
    earlier, later = (
        address("/fusion", run=each.document.run, variant=variant) if each else None
        for each in (fusion.earlier, fusion.later)
    )
    heading = node("div", node("h3", "The gain over time"), steps(earlier, later), className="pick-rows")
    if len(values) - values.count(None) < 2:
        return [heading, muted(f"No earlier {fusion.run.kind} of this zoo has these cases.")]
    caption = (
        f"The geometric mean of the same {text.count(len(fusion.gains), 'case')} in every {fusion.run.kind}: "
        "one that is missing or wrong keeps its last gain, and a change of machine shows as no step."
    )
    return [heading, trend(fusion.past, values, _times, caption)]


def _times(ratio: float) -> str:
    return f"{ratio:,.2f}×"
