"""Chooses and opens the build that tonight is measured against."""

import dataclasses
import logging
from contextlib import ExitStack
from dataclasses import dataclass

from fusewatch.db.document import Pin
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.builds.build import Build
from fusewatch.runner.builds.credentials import without_credentials
from fusewatch.runner.builds.git import head_commit
from fusewatch.runner.builds.resolve import open_build
from fusewatch.runner.config.schema import Config
from fusewatch.runner.measure.listed_variants import listed_variants
from fusewatch.runner.nightly.pins import open_pin, pin_of

log = logging.getLogger(__name__)

_ABSOLUTE = "History keeps absolute rates, which drift with the machine."


@dataclass(frozen=True)
class Yardstick:
    # What later nights go on with, even if it could not be had tonight.
    pin: Pin | None
    build: Build | None
    notes: tuple[str, ...] = ()
    # Why one that the user set could not be had.
    failure: JobError | None = None


def configured_yardstick(
    name: str, previous: Pin | None, own_files: bool, config: Config, stack: ExitStack
) -> Yardstick:
    if name.strip() == "current":
        raise InputError("A yardstick must stay the same from night to night, which `current` does not.")
    try:
        build = stack.enter_context(open_build(name, config))
        return _opened(_configured_pin(build, previous, own_files, config), config, stack)
    except JobError as error:
        return dataclasses.replace(_lost(without_credentials(name), previous, error), failure=error)


def _configured_pin(build: Build, previous: Pin | None, own_files: bool, config: Config) -> Pin:
    # It is pinned without regard to the working tree. A wheel can only be named again.
    pin = None if build.name.startswith("python:") else pin_of(build, listed_variants(config), config, False)
    pin = pin or Pin(build=build.name, runtime=build.runtime, commit=build.commit)
    if pin.commit is None and own_files:
        # A release holds none of our models or transforms. They stay as they were when it became the
        # yardstick, or a commit that slows one would slow both sides.
        kept = previous.commit if previous and previous.build == pin.build else None
        pin = pin.model_copy(update={"commit": kept or head_commit()})
    return pin


def automatic_yardstick(
    previous: Pin | None, tonight: Pin | None, config: Config, stack: ExitStack
) -> Yardstick:
    pin = previous or tonight
    if pin is None:
        why = "Tonight's build is neither a published release nor a clean commit with a set-up command"
        return Yardstick(None, None, (f"{why}, so it cannot be the yardstick. {_ABSOLUTE} Set `yardstick`.",))
    try:
        yardstick = _opened(pin, config, stack)
    except (JobError, InputError) as error:
        log.warning("%s", error)
        return _lost(describe(pin), previous, error)
    if previous is None:
        return dataclasses.replace(yardstick, notes=(f"{describe(pin)} is now pinned as the yardstick.",))
    return yardstick


def describe(pin: Pin) -> str:
    separate_files = pin.commit and not pin.build.startswith("git:")
    return f"{pin.build} with the files of {pin.commit:.12}" if separate_files else pin.build


def _lost(name: str, previous: Pin | None, error: Exception) -> Yardstick:
    cause = str(error).partition("\n")[0].removesuffix(" The end of its log:")
    return Yardstick(previous, None, (f"The yardstick {name} could not be had: {cause} {_ABSOLUTE}",))


def _opened(pin: Pin, config: Config, stack: ExitStack) -> Yardstick:
    build = stack.enter_context(open_pin(pin, config))
    return Yardstick(pin.model_copy(update={"runtime": build.runtime}), build)
