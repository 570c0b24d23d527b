"""Refuses a variant's settings that no build of the run would obey, before anything is measured."""

import contextlib
from collections import defaultdict

from fusewatch.db.errors import InputError
from fusewatch.runner.builds.build import START_TIMEOUT_S, Build, located
from fusewatch.runner.config.fields import suggest
from fusewatch.runner.config.variants import Variant, VariantSettings
from fusewatch.runner.measure.misfits import misfit
from fusewatch.runner.measure.plan import Plan
from fusewatch.runner.processes.child import ChildError

# For a variant's key and a name under it: why it has no effect, and the names to suggest.
Faults = dict[tuple[str, str], tuple[str, list[str]]]


class SettingsCheck:
    """Checks each variant once: the builds between the ends of a bisection need not know its names."""

    def __init__(self) -> None:
        self._passed: list[Variant] = []

    def refuse_ignored(self, plan: Plan) -> None:
        fitting = [row for row in plan.rows if not misfit(row)]
        if plan.rows and not fitting:
            raise InputError(misfit(plan.rows[0]))
        sides = [side for row in fitting for side in (row.old, row.new) if side.case]
        for variant in (side.variant for side in sides):
            if variant not in self._passed:
                _refuse_cpu_options(variant)
                if variant.settings.session or variant.settings.disabled_optimizers:
                    builds = {repr(side.build): side.build for side in sides if side.variant == variant}
                    _refuse_shared_faults(variant, [*builds.values()])
                self._passed.append(variant)


def _refuse_cpu_options(variant: Variant) -> None:
    if variant.device is None and (options := list(variant.settings.provider_options)):
        raise InputError(
            f"variant.{variant.name}.provider_options: CPUExecutionProvider takes none, and would ignore "
            f"{options[0]!r}. Name the `provider` that it is for, or use `session`."
        )


def _refuse_shared_faults(variant: Variant, builds: list[Build]) -> None:
    found: dict[tuple[str, str], list[tuple[str, list[str]]]] = defaultdict(list)
    builds = [build for build in builds if build.runtime]
    for build in builds:
        if not (faults := _faults(variant.settings, build)):
            return
        for setting, fault in faults.items():
            found[setting].append(fault)
    runtimes = " and ".join(dict.fromkeys(build.runtime for build in builds))
    for (key, name), each in found.items():
        if len(each) == len(builds):
            # A build that knows the name has more to say than one that does not.
            why, known = min(reversed(each), key=lambda fault: bool(fault[1]))
            hint = f" to {runtimes}. {suggest(name, known)}" if known else "."
            raise InputError(f"variant.{variant.name}.{key}: {name!r} {why}{hint}")


def _faults(settings: VariantSettings, build: Build) -> Faults:
    # What keeps a worker from answering will show in the rows.
    with contextlib.suppress(ChildError), build.start_worker(START_TIMEOUT_S, settings.environment) as worker:
        faults = worker.call("ignored_settings", variant=located(settings, build).model_dump())
        return {(key, name): (why, known) for key, name, (why, known) in faults}
    return {}
