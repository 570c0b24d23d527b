"""Workers and the preparer in this process: the real commands, without the time to start them."""

import contextlib
import functools
import itertools
import json
from pathlib import Path
from unittest import mock

import onnxruntime

from fusewatch.runner.builds.build import Build
from fusewatch.runner.builds.resolve import open_build
from fusewatch.runner.config.schema import Config, ModelSettings, find_variant
from fusewatch.runner.measure.changed_models import judge_row
from fusewatch.runner.measure.checking import Checker
from fusewatch.runner.measure.plan import PlannedRow, Side
from fusewatch.runner.measure.sides import attempt
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.prepare.commands import Preparation
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.processes.folders import scratch_folder
from fusewatch.runner.worker.commands import Worker
from fusewatch.runner.zoo.cases import cases_of


class InProcess(contextlib.nullcontext):
    """Stands where a `Child` does."""

    alive, timeout = True, 60

    def __init__(self, commands):
        super().__init__(self)
        self._commands = commands

    def call(self, command, /, **arguments):
        try:
            return getattr(self._commands, command)(**json.loads(json.dumps(arguments, default=str)))
        except Exception as error:
            raise ChildError("error", command, str(error), "") from error


@contextlib.contextmanager
def judging():
    """Gives a function that judges the outputs of two sides, and returns the judgement and the notes."""
    with open_build("current", Config()) as build:
        yield functools.partial(_judge, build)


def _judge(build, old, new=None, variants=("unfused", "fused"), **settings):
    seeds = itertools.count()

    def start_worker(*_, **__):
        # A fresh process seeds the runtime's random ops from the clock.
        onnxruntime.set_seed(1000 * next(seeds))
        return InProcess(Worker())

    def side(path, variant):
        (case,) = cases_of(ModelSettings(source=str(path), **settings), Path(), ())
        return Side(build, find_variant(variant, Config()), case)

    sides = side(old, variants[0]), side(new or old, variants[1])
    row = PlannedRow(sides[1].case, *sides, "models" if new else "variants", "")
    with (
        mock.patch.object(Build, "start_worker", start_worker),
        mock.patch("fusewatch.runner.prepare.client._start", lambda: InProcess(Preparation())),
        mock.patch("fusewatch.runner.worker.commands._pin_to"),
        # Its audit hook cannot be removed, and hundreds would slow every later test in this process.
        mock.patch.object(Worker, "watch_files"),
        scratch_folder() as folder,
    ):
        workspace = Workspace(Preparer(), folder, [0], timeout=60)
        first = attempt("old", row.old, workspace)
        second = attempt("new", row.new, workspace, first.prepared)
        return judge_row(Checker(row, first, second, workspace)), workspace.notes
