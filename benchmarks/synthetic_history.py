"""Writes synthetic history, for benchmarks, tests and screenshots. Nothing in it was measured.

Every case, run, zoo, machine and commit title has "synthetic" in its name, so that each page says so.
"""

import argparse
import math
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from hashlib import sha1
from itertools import islice
from typing import Any, TypeVar

from fusewatch.db import Database
from fusewatch.db.document import Comparison, Machine, OutputCheck, Pin, PullRequest, Result, Run, Shard
from fusewatch.db.document.metrics import COSTS, MetricChange
from fusewatch.db.document.run import Commit
from fusewatch.runner.history.alerts import update_alerts
from fusewatch.runner.reasons import reasons_for
from synthetic_story import VARIANTS, Case, Graph, Story, graph_of, make_story

LAST_NIGHT = datetime(2025, 12, 31, 2, tzinfo=UTC)
NOTE = "Synthetic history: nothing here was measured."
REPOSITORY = "https://forge.invalid/synthetic/compiler"
RUNTIME = "synthetic 1.0"
MACHINES = [Machine(cpu=f"Synthetic CPU {letter}", cores=16, system="Linux") for letter in "AB"]
NOISE = 0.005
RECENT_NIGHTS = 10
NIGHTS_PER_PULL_REQUEST = 5
RUNS_PER_TRANSACTION = 100
# Copying these takes a fraction of the time that pydantic needs to fill in defaults.
_RESULT = Result(build="", runtime=RUNTIME, variant="")
_ROW = Comparison(id="", case="", precision="fp32", old=_RESULT, new=_RESULT, speed="same", accuracy="passed")

R = TypeVar("R", Result, Comparison)


def write_history(
    database: Database,
    cases: int = 8,
    nights: int = 60,
    seed: int = 0,
    whole: int = 0,
    last_night: datetime = LAST_NIGHT,
) -> Story:
    """Also updates the alerts. All of the story's events show from 4 cases and 60 nights.

    The rows of the last `whole` nights are as large as measured ones, with a CPU's metrics and 100 samples.
    """
    story = make_story(cases, nights, seed)
    runs = _Writer(story, random.Random(seed), whole, last_night).runs()
    # A transaction looks each series up once, but its journal grows until it ends.
    while database.add_runs(islice(runs, RUNS_PER_TRANSACTION)):
        pass
    update_alerts(database)
    return story


@cache
def commit_of(night: float) -> str:
    return sha1(f"synthetic {night}".encode()).hexdigest()


def nightly_id(night: int) -> str:
    return f"synthetic-night-{night:04}"


@dataclass(frozen=True)
class _Side:
    # The night whose code it has.
    night: int
    commit: str

    @classmethod
    def of(cls, night: int) -> "_Side":
        return cls(night, commit_of(night))

    @property
    def pin(self) -> Pin:
        return Pin(build=f"git:{self.commit}", runtime=RUNTIME, commit=self.commit)


class _Writer:
    def __init__(self, story: Story, chance: random.Random, whole: int, last_night: datetime) -> None:
        self._last_night = last_night
        self._story, self._chance, self._whole_from = story, chance, story.nights - whole
        self._graph = cache(graph_of)
        self._steps_in = lru_cache(2 * len(story.cases))(story.steps_in)

    def runs(self) -> Iterator[Run]:
        story = self._story
        for days in (3, 2, 1):
            yield self._imported(-days)
        for night in range(story.nights):
            tonight = _Side.of(night)
            yardstick = _Side.of(story.yardstick_moves if night >= story.yardstick_moves else 0)
            if night == story.yardstick_moves:
                rows = self._rows(night, _Side.of(0), yardstick)
                yield self._run("synthetic-yardstick", "yardstick", night - 0.05, rows, commit=tonight.commit)
            yield self._nightly(night, yardstick, tonight)
            if (story.nights - night) % NIGHTS_PER_PULL_REQUEST == 2:
                yield self._pull_request(night)

    def _nightly(self, night: int, yardstick: _Side, tonight: _Side) -> Run:
        rows = self._rows(night, yardstick, tonight)
        about = {"commit": tonight.commit, "commit_title": self._story.title(night)}
        run = self._run(nightly_id(night), "nightly", night, rows, **about)
        run.yardstick, run.rebuild = yardstick.pin, tonight.pin
        run.commit_url = f"{REPOSITORY}/commit/{tonight.commit}"
        run.commits = [
            Commit(commit=tonight.commit, title=self._story.title(night)),
            Commit(commit=commit_of(night - 0.25), title=f"Synthetic: tidy the tests of change {night - 1}"),
        ]
        run.commit_count = len(run.commits)
        if night == self._story.interrupted:
            run.rows = rows[: len(rows) // 2]
            run.complete, run.finished_at = False, None
            run.state = run.shards[0].state = "interrupted"
        return run

    def _pull_request(self, night: int) -> Run:
        """It holds tomorrow's code. Every third lacks the second of its two shards."""
        number = 100 + night // NIGHTS_PER_PULL_REQUEST
        base, head = _Side.of(night), _Side(night + 1, commit_of(night + 0.5))
        rows = self._rows(night, base, head, self._story.cases[:10], ["fused"])
        run = self._run(f"synthetic-pr-{number}", "pr", night + 0.5, rows, commit=head.commit)
        run.commit_title = self._story.title(night + 1)
        run.pull_request = PullRequest(number=number, base=base.commit, head=head.commit)
        run.pull_request.url, run.commit_url = (
            f"{REPOSITORY}/pull/{number}",
            f"{REPOSITORY}/commit/{head.commit}",
        )
        if number % 3 == 0:
            run.shard_count, run.complete = 2, False
        return run

    def _imported(self, night: int) -> Run:
        rows = [
            Comparison(
                id=case.name,
                case=case.name,
                batch=case.batch,
                old=Result(build="none", variant="fused"),
                new=Result(build="imported", variant="fused", commit=commit_of(night)),
                rate_new=self._noisy(1e3 * case.batch / self._graph(case, "fused", ()).call_ms),
                speed="added",
                accuracy="skipped",
                position=position,
            )
            for position, case in enumerate(self._story.cases)
        ]
        run = self._run(f"synthetic-import{night}", "import", night, rows, commit=commit_of(night))
        unknown = {"zoo": None, "threads": None, "shards": [], "machine": Machine(cpu="Synthetic import")}
        return run.model_copy(update={"paired": False, **unknown})

    def _run(self, run_id: str, kind: Any, night: float, rows: list[Comparison], **about: Any) -> Run:
        machine = MACHINES[night >= self._story.cpu_changes]
        started_at = self._last_night - timedelta(days=self._story.nights - 1 - night)
        return Run(
            run=run_id,
            kind=kind,
            complete=True,
            paired=True,
            machine=machine,
            threads=1,
            started_at=started_at,
            finished_at=started_at + timedelta(minutes=40),
            zoo="synthetic",
            shards=[Shard(state="finished", planned_rows=len(rows), machine=machine)],
            notes=[NOTE],
            rows=rows,
            **about,
        )

    def _rows(
        self,
        night: int,
        old: _Side,
        new: _Side,
        cases: Sequence[Case] | None = None,
        variants: Sequence[str] = VARIANTS,
    ) -> list[Comparison]:
        story = self._story
        # Both sides feel the machine, so it cancels in their ratio.
        pace = self._chance.gauss(1, 0.015) * (1.2 if night >= story.cpu_changes else 1)
        pace *= 0.75 if night == story.slow_night else 1
        detailed = night >= story.nights - RECENT_NIGHTS or story.is_near_a_step(night)
        subjects = [(case, variant) for case in cases or story.cases_on(night) for variant in variants]
        is_whole = night >= self._whole_from
        rows = [
            self._row(position, case, variant, (old, new), pace, detailed or is_whole)
            for position, (case, variant) in enumerate(subjects)
        ]
        for row in rows if is_whole else ():
            self._fill_in(row)
        return rows

    def _fill_in(self, row: Comparison) -> None:
        values = []
        for side in (row.old, row.new):
            call_ms = side.p50_ms
            side.samples_ms = [round(call_ms * math.exp(self._chance.expovariate(40)), 4) for _ in range(100)]
            side.op_times_ms = {} if row.speed == "same" else side.op_times_ms
            of_call = {"tail_latency": 1.2, "first_call": 2, "cpu_time": 1}
            values.append(
                {name: self._noisy(times * call_ms, 0.02) for name, times in of_call.items()}
                | {"compile_time": side.compile_s, "peak_memory": side.peak_memory_mb}
                | {"transform_time": self._noisy(0.3, 0.02), "memory_growth": 0.25, "model_size": 44.6}
            )
        changes = {}
        for metric in (each for each in COSTS if each.name in values[0]):
            old, new = (float(f"{each[metric.name]:.6g}") for each in values)
            diff_pct = round(100 * (new / old - 1), 5)
            changes[metric.name] = MetricChange(
                old=old,
                new=new,
                unit=metric.unit,
                diff_pct=diff_pct,
                low_pct=round(diff_pct - 2, 5),
                high_pct=round(diff_pct + 2, 5),
                threshold_pct=metric.threshold_pct,
                verdict="same",
            )
        row.gate = ["rate", *(metric.name for metric in COSTS if metric.gates)]
        row.add_costs(changes)

    def _row(
        self, position: int, case: Case, variant: str, sides: tuple[_Side, _Side], pace: float, detailed: bool
    ) -> Comparison:
        graphs = [self._graph(case, variant, self._steps_in(case, side.night)) for side in sides]
        rate_old, rate_new = (self._noisy(pace * 1e3 * case.batch / graph.call_ms) for graph in graphs)
        diff, margin = 100 * (rate_new / rate_old - 1), self._chance.uniform(0.8, 1.8)
        speed = "slower" if diff < -3 else "faster" if diff > 3 else "same"
        passed = not self._story.is_wrong(case, variant, sides[1].night)
        detailed = detailed or speed == "slower" or not passed
        old, new = (
            self._result(case, variant, side, graph, rate, detailed)
            for side, graph, rate in zip(sides, graphs, (rate_old, rate_new), strict=True)
        )
        row = _like(
            _ROW,
            id=f"{case.name}/{variant}",
            case=case.name,
            batch=case.batch,
            old=old,
            new=new,
            rate_old=rate_old,
            rate_new=rate_new,
            diff_pct=diff,
            low_pct=diff - margin,
            high_pct=diff + margin,
            speed=speed,
            accuracy="passed" if passed else "failed",
            outputs=[_output(passed)],
            rounds=5,
            position=position,
        )
        if detailed:
            row.ops_old, row.ops_new = (graph.counts for graph in graphs)
            row.outputs_old = [_output(True)]
            row.reasons = reasons_for(row) if row.verdict != "ok" else []
            row.arguments = [case.name]
            row.reproduce = (
                f"fusewatch compare {case.name} --old git:{old.commit:.12} --new git:{new.commit:.12} "
                f"--variant {variant}"
            )
        return row

    def _result(self, case: Case, variant: str, side: _Side, graph: Graph, rate: float, full: bool) -> Result:
        call_ms = 1e3 * case.batch / rate
        result = _like(
            _RESULT,
            build=f"git:{side.commit}",
            commit=side.commit,
            variant=variant,
            p50_ms=round(call_ms, 4),
            compile_s=round(self._noisy(graph.compile_s, 0.02), 4),
            peak_memory_mb=round(self._noisy(graph.peak_memory_mb), 1),
        )
        if full:
            spread = (math.exp(self._chance.expovariate(40) - 0.017) for _ in range(40))
            result.samples_ms = [round(call_ms * each, 4) for each in spread]
            result.p95_ms = sorted(result.samples_ms)[-2]
            result.round_rates = [self._noisy(rate) for _ in range(5)]
            result.op_times_ms = {op: ms * call_ms / graph.call_ms for op, ms in graph.times_ms.items()}
        return result

    def _noisy(self, value: float, noise: float = NOISE) -> float:
        return value * self._chance.gauss(1, noise)


def _like(record: R, **fields: object) -> R:
    return record.model_copy(update=fields)


@cache
def _output(passed: bool) -> OutputCheck:
    error = 4e-5 if passed else 0.03
    return OutputCheck(
        name="logits",
        passed=passed,
        fault=None if passed else "values",
        max_abs_error=error,
        element_error=error / 2e-3,
        rtol=1e-3,
        atol=1e-3,
        rms_error=error / 8,
        rms_limit=1e-3,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", help="a new SQLite file, or the URL of an empty PostgreSQL database")
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--nights", type=int, default=1825)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--whole", type=int, default=125, help="the last nights, whose rows have every metric"
    )
    parser.add_argument("--until-yesterday", action="store_true", help="so that the history looks current")
    options = parser.parse_args()
    if min(options.cases, options.nights) < 1:
        parser.error("--cases and --nights must be at least 1")
    with Database(options.database) as database:
        if database.run_count():
            parser.error("the database holds runs, and synthetic ones must not mix with them")
        start = time.perf_counter()
        last_night = datetime.now(UTC) - timedelta(days=1) if options.until_yesterday else LAST_NIGHT
        write_history(database, options.cases, options.nights, options.seed, options.whole, last_night)
        seconds = time.perf_counter() - start
        print(f"{database.run_count():,} synthetic runs, {len(database.alerts()):,} alerts, {seconds:.0f} s")


if __name__ == "__main__":
    main()
