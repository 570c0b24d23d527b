"""Measures a [[benchmark]]: its sides take turns, in rounds, until each row that it names is settled."""

import dataclasses
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from fusewatch.db.document import Comparison, Doubt, Result, Speed
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.comparison import BENCHMARK_ID, SPEEDS, FailedStep
from fusewatch.db.document.metrics import METRICS, RATE, MetricChange, is_custom, metric_named
from fusewatch.runner.config.fields import suggest
from fusewatch.runner.config.schema import Config
from fusewatch.runner.formats.reading import Reading
from fusewatch.runner.measure.benchmark_outputs import Outputs, OutputsError
from fusewatch.runner.measure.benchmark_sides import command_of, refuse_working_tree, sameness, with_hint
from fusewatch.runner.measure.findings import Judgement
from fusewatch.runner.measure.installed import installed_code
from fusewatch.runner.measure.plan import PlannedRow, Side
from fusewatch.runner.processes.machine import describe_machine
from fusewatch.runner.processes.redaction import redacted
from fusewatch.runner.reasons import reasons_for
from fusewatch.runner.timing.launch import SideName
from fusewatch.runner.timing.self_timed import (
    CommandError,
    Turn,
    as_disturbed_as_seen,
    disturbance_of,
    without_masking_strays,
)
from fusewatch.runner.timing.statistics import Observation
from fusewatch.runner.timing.stopping import MIN_ROUNDS, Rule, Tally
from fusewatch.runner.zoo.cases import CommandSource, composed

MAX_ROWS = 10_000
MAX_CAUSE_CHARS = 200
NOTABLE_DISTURBANCE = 0.01**2
SIDES: tuple[SideName, SideName] = ("old", "new")

# A result's name, as the command gives it, and its batch.
Key = tuple[str, int]


@dataclass
class _Reported:
    """What one side's command has said of one row, round by round."""

    readings: list[Reading] = field(default_factory=list)
    failure: CommandError | None = None
    # Why the command passed over it.
    skipped: str | None = None

    @property
    def ran(self) -> bool:
        return bool(self.readings) and self.failure is None

    def values(self, name: str) -> list[float]:
        return [median(each.values[name]) for each in self.readings if self.ran and name in each.values]

    def usual(self, name: str) -> float | None:
        return median(values) if (values := self.values(name)) else None


class _Row:
    def __init__(self, outputs: Outputs) -> None:
        self.sides = {name: _Reported() for name in SIDES}
        self.outputs = outputs
        self.disturbances: list[float] = []

    @property
    def is_paired(self) -> bool:
        return all(side.ran for side in self.sides.values())

    @property
    def metrics(self) -> list[str]:
        sides = (side for side in self.sides.values() if side.ran)
        return [*dict.fromkeys(name for side in sides for each in side.readings for name in each.values)]

    def tally(self, rule: Rule) -> Tally:
        tally = Tally(rule)
        rounds = zip(*(side.readings for side in self.sides.values()), self.disturbances, strict=False)
        for old, new, disturbance in rounds if self.is_paired else ():
            tally.add(
                {
                    name: Observation(
                        median(old.values[name]), median(values), 0, disturbance, metric_named(name).floor
                    )
                    for name, values in new.values.items()
                    if name in old.values
                }
            )
        # A metric that comes and goes has too few rounds for an interval.
        tally.observations = {
            name: as_disturbed_as_seen(seen)
            for name, seen in tally.observations.items()
            if len(seen) >= MIN_ROUNDS
        }
        if RATE.name in tally.observations:
            tally.observations[RATE.name] = without_masking_strays(tally.observations[RATE.name], rule)
        return tally


class Benchmark:
    def __init__(
        self, planned: PlannedRow, config: Config, rows: int, cores: list[int], folder: Path
    ) -> None:
        """`rows` counts the planned rows of the whole table."""
        assert isinstance(planned.case.source, CommandSource)
        self._planned, self._config, self._other_rows, self._folder = planned, config, rows - 1, folder
        self._source, self._settings = planned.case.source, planned.case.source.settings
        timeout = self._settings.timeout or config.timeout
        self._commands = {
            name: command_of(side, cores, timeout) for name in SIDES if (side := getattr(planned, name)).case
        }
        self._failures: dict[SideName, CommandError] = {}
        self._rows: dict[Key, _Row] = {}
        self._rounds, self._spent_s = 0, 0.0

    def measure(self, tell: Callable[[str], None]) -> list[Comparison]:
        tell("looking at its sides")
        began = time.time()
        for name, command in self._commands.items():
            try:
                refuse_working_tree(getattr(self._planned, name).build, command, self._folder / name)
            except CommandError as error:
                self._failures[name] = error
        while self._wants_another_round():
            tell(f"round {self._rounds + 1}")
            self._play_round()
        same, installed = None, {}
        if len(self._running) == len(SIDES):
            old, new = self._commands.values()
            same = sameness(self._planned, old, new, self._folder)
            if self._planned.is_against_yardstick and not same:
                installed = installed_code((old, new), self._folder / "turn", began)
        rows = [self._comparison(key, row, same) for key, row in self._wanted_rows().items()]
        for row in rows:
            row.installed = installed
        return [*rows, *self._unknown_thresholds()] if rows else [self._without_results()]

    def _wants_another_round(self) -> bool:
        if self._commands.keys() <= self._failures.keys() or (self._rounds and "new" not in self._running):
            return False
        rows = self._wanted_rows().values()
        if self._rounds < MIN_ROUNDS:
            return not self._rounds or any(side.ran for row in rows for side in row.sides.values())
        has_time = self._spent_s < self._config.budget * len(rows)
        tallies = (row.tally(self._rule(row)) for row in rows)
        return any(tally.observations and tally.wants_another_round(has_time) for tally in tallies)

    @property
    def _running(self) -> list[SideName]:
        return [name for name in self._commands if name not in self._failures]

    def _play_round(self) -> None:
        waits = dict.fromkeys(SIDES, 0.0)
        # ABBA: neither side always goes first, and a steady drift cancels.
        for name in self._running[:: -1 if self._rounds % 2 else 1]:
            try:
                turn = self._commands[name].take_turn(self._folder / "turn")
                self._hear(name, turn)
            except CommandError as error:
                self._failures[name] = with_hint(error, getattr(self._planned, name).build, self._config)
            else:
                self._spent_s += turn.seconds
                waits[name] = turn.wait_share
        self._rounds += 1
        for row in self._rows.values():
            row.disturbances.append(disturbance_of(*waits.values()))
            for name, failure in self._failures.items():
                row.sides[name].failure = failure

    def _hear(self, side: SideName, turn: Turn) -> None:
        readings = {(composed(each.name), each.batch or 1): each for each in turn.readings}
        if len(self._rows.keys() | readings.keys()) > MAX_ROWS:
            raise CommandError(f"names more than the limit of {MAX_ROWS:,} results")
        for key in readings:
            if key not in self._rows:
                self._rows[key] = _Row(Outputs(self._settings, self._folder / f"outputs-{len(self._rows)}"))
        for key, row in self._rows.items():
            reported, reading = row.sides[side], readings.get(key)
            if reported.failure:
                continue
            if fault := self._fault(reading, reported):
                reported.failure = CommandError(fault, turn.log)
            elif reading and reading.is_skipped:
                reported.skipped = reading.error
            elif reading:
                try:
                    row.outputs.add(side, reading.outputs, self._commands[side].folder, turn.began)
                except OutputsError as error:
                    cause = redacted(str(error), turn.secrets)[:MAX_CAUSE_CHARS]
                    reported.failure = CommandError(f"gave outputs that cannot be read: {cause}", turn.log)
                reported.readings.append(dataclasses.replace(reading, outputs=None))

    def _fault(self, reading: Reading | None, earlier: _Reported) -> str | None:
        if reading and reading.error and not reading.is_skipped:
            return f"reported an error: {reading.error}"
        values = reading.values if reading else {}
        if self._rounds and bool(values) != bool(earlier.readings):
            return "gave this result in some of its runs only"
        if earlier.readings and (RATE.name in values) != (RATE.name in earlier.readings[0].values):
            return "gave this result a time in some of its runs only"
        if negative := [name for name, own in values.items() if min(own) < 0]:
            return f"gave a negative {metric_named(negative[0]).label}, and a change is judged as a ratio"
        return None

    def _wanted_rows(self) -> dict[Key, _Row]:
        ids, only = self._ids(), self._planned.only
        return {
            key: row
            for key, row in self._rows.items()
            if self._source.result in (None, key[0]) and (not only or ids[key] in only)
        }

    def _name(self, result: str) -> str:
        case = self._planned.case
        return case.name if self._source.result or not result else f"{case.model_name}/{result}{case.suffix}"

    def _ids(self) -> dict[Key, str]:
        """A result has the id that its own case would plan, unless it comes at several batch sizes."""
        uses, planned = Counter(name for name, _ in self._rows), self._planned
        variants = planned.old.variant.name, planned.new.variant.name
        return {
            (name, batch): fingerprint(self._name(name), batch if uses[name] > 1 else None, *variants)
            for name, batch in self._rows
        }

    def _rule(self, row: _Row) -> Rule:
        config, settings, between = self._config, self._settings, self._planned.between
        threshold_pct = settings.thresholds.get(RATE.name) or settings.threshold or config.threshold
        thresholds, custom = config.cost_thresholds(threshold_pct), [*filter(is_custom, row.metrics)]
        thresholds |= dict.fromkeys(custom, settings.threshold or config.threshold)
        for name in thresholds:
            own = settings.thresholds.get(name) or settings.thresholds.get(metric_named(name).label)
            thresholds[name] = own or thresholds[name]
        gate = config.gate_for(between) + (custom if config.gate is None else [])
        if RATE.name in gate and RATE.name not in row.metrics:
            # They stand in for the rate.
            gate = [*dict.fromkeys(gate + row.metrics)]
        return Rule(threshold_pct, config.budget, self._other_rows + len(self._rows), thresholds, gate)

    def _comparison(self, key: Key, row: _Row, same: str | None) -> Comparison:
        rule, (old, new) = self._rule(row), row.sides.values()
        changes = {
            name: MetricChange(old=old.usual(name), new=new.usual(name), unit=metric_named(name).unit)
            for name in row.metrics
        }
        changes |= (tally := row.tally(rule)).changes
        rate = changes.pop(RATE.name, MetricChange())
        speed, judgement = self._verdicts(row, rate)
        comparison = self._blank(old, new, speed, judgement).model_copy(
            update={
                "id": self._ids()[key],
                "case": self._name(key[0]),
                "batch": key[1],
                "arguments": self._arguments(key[0]),
                "gate": list(rule.gate),
                "threshold_pct": rule.threshold_pct,
                **{f"rate_{side}": getattr(rate, side) for side in SIDES},
                **rate.model_dump(include={"diff_pct", "low_pct", "high_pct"}),
            }
        )
        for name, change in changes.items():
            if name in METRICS and (result_key := METRICS[name].result_key):
                setattr(comparison.old, result_key, change.old)
                setattr(comparison.new, result_key, change.new)
        comparison.add_costs(changes)
        if not new.ran:
            comparison.unmeasured = "untimed"
        elif same:
            comparison.notes.append(same)
            comparison.unmeasured = "unchanged"
        if speed in ("slower", "faster", "unsure"):
            comparison.reasons = reasons_for(comparison)
        if speed == "unsure" and any(
            each.disturbance > NOTABLE_DISTURBANCE for each in tally.observations.get(RATE.name, ())
        ):
            comparison.notes.append("Other processes kept taking its cores, which its own clock counts too.")
        return comparison

    def _verdicts(self, row: _Row, rate: MetricChange) -> tuple[Speed, Judgement]:
        old, new = row.sides.values()
        if row.is_paired:
            if rate.old and not rate.new:
                return "error", Judgement("error", "The new side's command no longer gives it a time.")
            # Without a rate, the row's other metrics have the say.
            return SPEEDS[rate.verdict] if rate.new else "same", row.outputs.judge()
        if new.failure:
            # A yardstick's own failure says nothing of the nights since.
            is_change = self._planned.between == "builds" and not self._planned.is_against_yardstick
            is_known = old.failure and not self._failures and is_change
            which = "Both sides fail. The new one's" if old.failure else "The new side's"
            judgement = Judgement("known" if is_known else "error", f"{which} command {new.failure}")
            return "error" if old.ran else "skipped", judgement
        if not new.ran:
            why = f"skipped it: {new.skipped}" if new.skipped else "does not give it."
            return "removed" if old.ran else "skipped", Judgement("skipped", f"The new side's command {why}")
        # With no outputs, a night has only its rate to give, and that it does.
        is_whole = self._planned.is_against_yardstick and not row.outputs.new_gave_some
        doubt: Doubt | None = None if is_whole else "unchecked"
        if old.failure:
            return "skipped", Judgement("skipped", f"The old side's command {old.failure}", doubt=doubt)
        message = "Only speed was judged, since no old side gave outputs to compare with."
        return "added", Judgement("skipped", message, doubt=doubt if row.outputs.new_gave_some else None)

    def _unknown_thresholds(self) -> list[Comparison]:
        """A row for a mistyped name, since the metric that was meant has been judged too loosely."""
        metrics = {name for row in self._rows.values() for name in row.metrics}
        known = metrics | {metric_named(name).label for name in metrics}
        if (
            self._failures
            or self._planned.only
            or not (unknown := sorted(self._settings.thresholds.keys() - known))
        ):
            return []
        hint = suggest(unknown[0], sorted(known))
        message = f"`thresholds` names {unknown[0]!r}, which the command does not report. {hint}"
        row = self._blank(_Reported(), _Reported(), "skipped", Judgement("error", message))
        return [row.model_copy(update={"id": fingerprint(row.id, "thresholds"), "unmeasured": "untimed"})]

    def _without_results(self) -> Comparison:
        """One row stands for all that a command failed to name."""
        row = _Row(Outputs(self._settings, self._folder))
        for name in self._commands:
            row.sides[name].failure = self._failures.get(name)
        if "new" in self._running:
            names = ", ".join(sorted(name for name, _ in self._rows)[:5])
            row.sides["new"].failure = self._failures["new"] = CommandError(
                f"gives no such result, only {names}"
            )
        comparison = self._blank(row.sides["old"], row.sides["new"], *self._verdicts(row, MetricChange()))
        comparison.unmeasured = "untimed"
        return comparison

    def _blank(self, old: _Reported, new: _Reported, speed: Speed, judgement: Judgement) -> Comparison:
        planned, device = self._planned, self._settings.device
        return Comparison(
            id=planned.id,
            case=planned.case.name,
            benchmark=planned.case.name,
            precision=self._settings.precision,
            old=self._result(planned.old, old),
            new=self._result(planned.new, new),
            threshold_pct=self._settings.threshold or self._config.threshold,
            speed=speed,
            accuracy=judgement.accuracy,
            outputs=judgement.new,
            message=judgement.message,
            doubt=judgement.doubt,
            checks=judgement.checks,
            excused=judgement.accuracy == "known" and bool(judgement.new),
            reproduce=planned.reproduce,
            arguments=list(planned.arguments),
            between=planned.between,
            rounds=len(new.readings or old.readings),
            machine=describe_machine().model_copy(update={"device": device}) if device else None,
        )

    def _result(self, side: Side, reported: _Reported) -> Result:
        failure, profiles = (
            reported.failure,
            [each.op_times_ms for each in reported.readings if each.op_times_ms],
        )
        ops = dict.fromkeys(op for profile in profiles for op in profile) if reported.ran else {}
        times = {op: float(f"{median(each.get(op, 0) for each in profiles):.5g}") for op in ops}
        step: FailedStep | None = failure.step if failure else None
        return Result(
            build=side.build.name,
            commit=side.build.commit,
            variant=side.variant.name,
            variant_id=side.variant.id,
            model_id=BENCHMARK_ID + self._source.name,
            round_rates=reported.values(RATE.name),
            op_times_ms=dict(sorted(times.items(), key=lambda each: -each[1])),
            failure=f"its command {failure}" if failure else None,
            failed_step=step,
            log=failure.log or None if failure else None,
        )

    def _arguments(self, result: str) -> list[str]:
        """Returns the words that select this result alone, where the benchmark was selected by its name."""
        words = list(self._planned.arguments)
        if result and words[:1] == [self._source.name]:
            words[0] += f"/{result}"
        return words
