"""Synthetic history, night by night. Night N measures the commit `cN`."""

import random
from datetime import timedelta

from fusewatch.db.document import Machine, Result
from fusewatch.db.document.metrics import MetricChange
from fusewatch.runner.history.alerts import update_alerts
from support.runs import STARTED_AT, make_row, make_run


def nightly_row(ratio=1.0, case="resnet", variant="fused", yardstick="y1", old=None, new=None, **overrides):
    """A `ratio` of None did not run. With no yardstick, the rate is 100 times the ratio."""
    fields = {
        "id": f"{case}/{variant}",
        "case": case,
        "old": Result(build=yardstick or "none", variant=variant, **old or {}),
        "new": Result(build="current", variant=variant, **new or {}),
        "rate_old": 100 if yardstick else None,
        "rate_new": ratio and 100 * ratio,
        "between": "builds",
    }
    return make_row(**fields | overrides)


def benchmark_row(values, ratio=None, case="b/t", variant="fused", error=False):
    """Each value is tonight's beside the yardstick's 100, or a pair of the two. A `ratio` gives it a rate."""
    pairs = {name: each if isinstance(each, tuple) else (100, each) for name, each in values.items()}
    metrics = {
        name: MetricChange(old=old, new=new, threshold_pct=3, verdict="same")
        for name, (old, new) in pairs.items()
    }
    side = {"model_id": "benchmark:b"}
    return nightly_row(
        ratio,
        case,
        variant,
        old=side,
        new=side | ({"failure": "crashed", "failed_step": "running"} if error else {}),
        rate_old=ratio and 100,
        speed="skipped" if error else "same",
        accuracy="error" if error else "skipped",
        benchmark="b",
        gate=["rate", *metrics],
        metrics=metrics,
    )


class Nights:
    def __init__(self, database, noise=0.003):
        self.database, self.count, self.latest = database, 0, None
        # The nights on which an update brought a new alert.
        self.alarms = []
        self._noise, self._random = noise, random.Random(5)

    def store(self, *rows, cpu="X", **overrides):
        number, self.count = self.count, self.count + 1
        noisy = [
            row.model_copy(update={"rate_new": row.rate_new * self._random.gauss(1, self._noise)})
            if row.rate_new
            else row
            for row in rows
        ]
        about = {"run": f"night-{number}", "kind": "nightly", "commit": f"c{number}"}
        self.latest = self._add(noisy, cpu, timedelta(days=number), about | overrides)
        return self.latest

    def play(self, nights, *rows, cpus="X", **overrides):
        for _ in range(nights):
            self.store(*rows, cpu=cpus[self.count % len(cpus)], **overrides)
            self.update()

    def confirm(self, ratio, speed):
        self.confirm_row(nightly_row(ratio, yardstick="last good", speed=speed))

    def confirm_row(self, row, **about):
        about |= {"run": f"confirm-{self.count}", "kind": "confirm", "confirms": self.latest.run}
        self._add([row], self.latest.machine.cpu, timedelta(days=self.count - 1, hours=1), about)

    def tie(self, earlier, later, ratio, cpu="X"):
        row = nightly_row(ratio, yardstick=earlier)
        row.new.build = later
        about = {"run": f"tie-{self.count}", "kind": "yardstick"}
        self._add([row], cpu, timedelta(days=self.count, hours=-1), about)

    def update(self):
        news = update_alerts(self.database)
        if news.new:
            self.alarms.append(self.count - 1)
        return news

    def found(self):
        """Each alert's kind, commit range and state, oldest first."""
        return [
            (alert.kind, alert.last_good and alert.last_good.commit, alert.first_bad.commit, alert.state)
            for alert in reversed(self.database.alerts())
        ]

    def _add(self, rows, cpu, after, about):
        run = make_run(
            rows, machine=Machine(cpu=cpu), started_at=STARTED_AT + after, finished_at=None, **about
        )
        self.database.add_runs([run])
        return run
