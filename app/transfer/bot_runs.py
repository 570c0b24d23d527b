"""Makes runs of the bot's tables."""

import logging
from collections.abc import Sequence
from itertools import chain, groupby

from fusewatch.app.transfer.bot_comment import AccuracyTable, BotCheck, BotRate, RateTable
from fusewatch.app.transfer.source import quoted
from fusewatch.app.transfer.storing import Store, difference
from fusewatch.db.document import Comparison, PullRequest, Result, Run
from fusewatch.db.document.base import fingerprint
from fusewatch.runner.timing.stopping import judge_without_interval

NOTE = "Imported from a comment of MIGraphX's bot. It gives no intervals, so the threshold alone decides."
BOT_SAYS = "The bot says: "

log = logging.getLogger(__name__)


def store_tables(tables: Sequence[RateTable | AccuracyTable], threshold_pct: float, store: Store) -> None:
    for rates, accuracy in _paired(tables):
        _store(rates, accuracy, threshold_pct, store)


def _paired(
    tables: Sequence[RateTable | AccuracyTable],
) -> list[tuple[RateTable | None, AccuracyTable | None]]:
    """Accuracy names no commit, so it goes with the rates that come before it."""
    by_file = [_rates_first(list(group)) for _, group in groupby(tables, key=lambda table: table.source)]
    pairs: list[tuple[RateTable | None, AccuracyTable | None]] = []
    for table in _rates_first([*chain(*by_file)]):
        if isinstance(table, RateTable):
            pairs.append((table, None))
        elif pairs and pairs[-1][1] is None:
            pairs[-1] = (pairs[-1][0], table)
        else:
            log.warning(
                f"{table.source.place(table.line)}: no rates come before this accuracy table, so it is a run "
                "of its own. To join the two, give the rates and then the accuracy in one call."
            )
            pairs.append((None, table))
    return pairs


def _rates_first(tables: list[RateTable | AccuracyTable]) -> list[RateTable | AccuracyTable]:
    """One table of each kind belong together in either order."""
    return tables[::-1] if [type(table) for table in tables] == [AccuracyTable, RateTable] else tables


def _store(
    rates: RateTable | None, accuracy: AccuracyTable | None, threshold_pct: float, store: Store
) -> None:
    checks = accuracy.checks if accuracy else {}
    run = _run(rates, checks)
    places: dict[str, str] = {}
    rows: dict[str, Comparison] = {}
    for rate in rates.rates if rates else []:
        assert rates is not None
        row = _with_check(_timed_row(rates, rate, threshold_pct), checks.get(rate.case))
        if difference(row, rows.setdefault(row.id, row)):
            raise rates.source.error(f"{quoted(row.case)} has other rates in {places[row.id]}.", rate.line)
        places.setdefault(row.id, rates.source.place(rate.line))
    timed = {row.case for row in rows.values()}
    for case, check in checks.items():
        if accuracy and case not in timed:
            row = _with_check(_untimed_row(rates, case, None, threshold_pct), check)
            rows[row.id], places[row.id] = row, accuracy.source.place(check.line)
    for position, row in enumerate(rows.values()):
        row.position = position
    updates = []
    for stored in store.transaction.stored_rows(run.run, list(rows)).values():
        row = rows[stored.id] = _completed(rows[stored.id], stored)
        if _improves(row, stored):
            updates.append(rows.pop(row.id))
    if updates:
        store.replace(run.model_copy(update={"rows": updates}))
    run.rows = list(rows.values())
    store.add(run, lambda row: places[row.id] if row else next(iter(places.values())))


def _run(rates: RateTable | None, checks: dict[str, BotCheck]) -> Run:
    run = Run(run="", kind="table", complete=True, paired=False, notes=[NOTE])
    if rates is None:
        run.run = f"table-{fingerprint(sorted((case, check.accuracy) for case, check in checks.items()))}"
        return run
    run.run, run.commit = f"table-{rates.new_commit}-{rates.old_commit}", rates.new_commit
    if rates.pull_request:
        run.pull_request = PullRequest(
            number=rates.pull_request, base=rates.old_commit, head=rates.new_commit
        )
    return run


def _untimed_row(rates: RateTable | None, case: str, batch: int | None, threshold_pct: float) -> Comparison:
    old, new = (rates.old_commit, rates.new_commit) if rates else (None, None)
    return Comparison(
        id=fingerprint(case, batch),
        case=case,
        batch=batch,
        old=Result(build=old or "old", runtime="MIGraphX", commit=old, variant="fused"),
        new=Result(build=new or "new", runtime="MIGraphX", commit=new, variant="fused"),
        threshold_pct=threshold_pct,
        speed="skipped",
        accuracy="skipped",
        message="the bot gives no accuracy for it",
        notes=[] if batch else ["The bot gives only its accuracy."],
    )


def _timed_row(table: RateTable, rate: BotRate, threshold_pct: float) -> Comparison:
    row = _untimed_row(table, rate.case, rate.batch, threshold_pct)
    row.rate_new, row.rate_old, row.diff_pct = rate.new, rate.old, rate.diff_pct
    if rate.diff_pct is not None:
        # The bot's own diff comes from the rates before they were rounded.
        row.speed = judge_without_interval(rate.diff_pct, threshold_pct)
    elif rate.old:
        row.speed, row.accuracy, row.message = "error", "error", "The bot has no rate for the new side."
    else:
        row.notes = [f"The bot has no rate for {'the old' if rate.new else 'either'} side."]
    return row


def _with_check(row: Comparison, check: BotCheck | None) -> Comparison:
    if check:
        row.accuracy, row.message = check.accuracy, BOT_SAYS + (check.words or check.accuracy)
    return row


def _is_checked(row: Comparison) -> bool:
    return (row.message or "").startswith(BOT_SAYS)


def _completed(row: Comparison, stored: Comparison) -> Comparison:
    """Rates that come again without their accuracy do not contradict it."""
    kept = (
        ("position", "accuracy", "message") if _is_checked(stored) and not _is_checked(row) else ("position",)
    )
    return row.model_copy(update={name: getattr(stored, name) for name in kept})


def _improves(row: Comparison, stored: Comparison) -> bool:
    """The same rates, now with their accuracy or judged at another threshold."""
    newly_checked = _is_checked(row) and not _is_checked(stored)
    return (
        (row.rate_new, row.rate_old) == (stored.rate_new, stored.rate_old)
        and (newly_checked or row.accuracy == stored.accuracy)
        and (newly_checked or row.threshold_pct != stored.threshold_pct)
    )
