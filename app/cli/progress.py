"""A run's progress, on standard error."""

import logging
import math
import time
from datetime import timedelta

from rich import progress as rich_progress
from rich.console import Console
from rich.live import Live
from rich.table import Column
from rich.text import Text

from fusewatch.app.tables.text import count, one_line
from fusewatch.db.document import Comparison
from fusewatch.db.document.metrics import metric_named
from fusewatch.runner.measure.execution import Progress

log = logging.getLogger(__name__)

# A log that is silent for longer looks hung, and some CI systems end the job.
LONGEST_SILENCE_S = 60
STEP_EVERY_S = 5


class TerminalProgress(Progress):
    """A line for each row, and on a terminal a bar. No thread redraws it: that would disturb timing."""

    def __init__(self) -> None:
        # Messages pass through it while the bar is up, and a command in one must stay whole.
        console = Console(stderr=True, soft_wrap=True)
        # On a full line the terminal's echo of ^C would wrap, and the bar could not be erased.
        console.width -= len("^C ")
        # The step comes last, where a long name is cut short and pushes nothing off the line.
        cut_short = Column(
            ratio=1, no_wrap=True, overflow="crop" if console.options.ascii_only else "ellipsis"
        )
        self._bar = rich_progress.Progress(
            rich_progress.BarColumn(bar_width=12),
            rich_progress.TextColumn("{task.fields[place]}"),
            rich_progress.TextColumn("{task.description}", markup=False, table_column=cut_short),
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            expand=True,
            # FORCE_COLOR, as CI systems set it, makes Rich take a log for a terminal.
            disable=not (console.is_interactive and console.file.isatty()),
        )
        self.run_id: str | None = None
        self.done = 0
        self._announced_at = -math.inf

    def run_started(self, run_id: str, rows: int) -> None:
        self.run_id, self._rows, self._started = run_id, rows, time.monotonic()
        self._places: set[int] = set()
        self.done = 0
        for earlier in self._bar.task_ids:
            self._bar.remove_task(earlier)
        log.info("Run %s: %s", run_id, count(rows, "row"))
        self._task = self._bar.add_task("", total=rows, place="")
        if rows and not self._bar.disable:
            self._bar.start()
            # Else a run that is killed or suspended leaves the shell without a cursor.
            self._bar.console.show_cursor()

    def step(self, case: str, what: str) -> None:
        place, step = f"{self.done + 1}/{self._rows}", f"{one_line(case)}: {what}"
        if self._bar.disable and time.monotonic() - self._announced_at > LONGEST_SILENCE_S:
            # So that a log which ends here names the case that was at work.
            log.info("%s %s", place, step)
            self._announced_at = time.monotonic()
        place += self._time_left()
        self._bar.update(self._task, description=step, place=place, completed=self.done, refresh=True)

    def row_finished(self, row: Comparison) -> None:
        # A benchmark is planned as one row, and names the others itself.
        if row.benchmark and row.position in self._places:
            self._rows += 1
            self._bar.update(self._task, total=self._rows)
        self._places.add(row.position)
        self.done += 1
        self._announced_at = -math.inf
        usual = row.between == "builds" and row.new.variant == "fused"
        name = one_line(row.case if usual else f"{row.case}, {row.new.variant}")
        diff = "" if row.diff_pct is None else f" {row.diff_pct:+z.1f}%"
        costs = "".join(f", worse in {metric_named(each).label}" for each in row.worse_costs)
        outcome = f"{'same bytes' if row.identical else row.speed}{diff}{costs}, accuracy {row.accuracy}"
        log.info("%d/%d %s: %s%s", self.done, self._rows, name, outcome, self._time_left())
        if self.done == self._rows:
            # A nightly prints its table before it closes this.
            self.close()

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def _time_left(self) -> str:
        if not 0 < self.done < self._rows:
            return ""
        per_row = (time.monotonic() - self._started) / self.done
        return f" (about {timedelta(seconds=round(per_row * (self._rows - self.done)))} left)"


class StepLine:
    """The step that a long command is at: one changing line on a terminal, and one now and then in a log."""

    def __init__(self) -> None:
        console = Console(stderr=True, soft_wrap=True)
        self._is_live = console.is_interactive and console.file.isatty()
        self._line = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._started, self._announced_at = time.monotonic(), -math.inf

    def show(self, step: str) -> None:
        now = time.monotonic()
        line = f"{now - self._started:.0f} s: {one_line(step)}"
        if self._is_live:
            self._line.start()
            self._line.console.show_cursor()
            self._line.update(Text(line, no_wrap=True, overflow="crop"), refresh=True)
        elif now - self._announced_at > STEP_EVERY_S:
            log.info("%s", line)
            self._announced_at = now

    def close(self) -> None:
        self._line.stop()
