"""Gives each reader damaged input. It must accept or refuse it, and never hang or end in a traceback.

python benchmarks/fuzz.py [--seconds 600] [--seed 0] [-k READER] [--keep FOLDER]

Seconds are those of the CPU, so a busy machine does not shorten the test or fake a hang.
"""

import argparse
import logging
import os
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import chdir, redirect_stdout
from pathlib import Path
from random import Random

from fuzz_inputs import mutated
from fuzz_readers import READERS, ROOT, Reader

from fusewatch.db import InputError

INPUT_LIMIT_S = 5


class Hang(BaseException):
    """No reader's `except Exception` can swallow it."""


def _raise_hang(*_: object) -> None:
    raise Hang(f"more than {INPUT_LIMIT_S} s")


def outcome_of(reader: Reader, content: bytes) -> tuple[str, str]:
    """Returns "accepted", "refused" or where it failed, and then how."""
    signal.setitimer(signal.ITIMER_PROF, INPUT_LIMIT_S)
    try:
        with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
            reader.read(content)
    except InputError as error:
        return ("refused" if str(error).strip() else "A refusal without a message"), ""
    except (Exception, Hang) as error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [f"{os.path.relpath(each.filename, ROOT)}:{each.lineno}" for each in frames]
        ours = [place for place in places if place.startswith(("app/", "db/", "runner/"))] or places
        return f"{type(error).__name__} at {ours[-1]}", f"{error!s:.150} {error.__cause__ or ''!s:.150}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "accepted", ""


def fuzz(name: str, seconds: float, seed: int, keep: Path | None) -> int:
    """Returns the number of places at which the reader failed."""
    reader, chance = READERS[name], Random(f"{seed} {name}")
    samples, outcomes = reader.samples(), Counter[str]()
    # Else every input could be refused for a reason that has nothing to do with its damage.
    if (first := outcome_of(reader, samples[0]))[0] != "accepted":
        sys.exit(f"{name} does not accept its sample: {first}")
    began = time.process_time()
    while (spent_s := time.process_time() - began) < seconds:
        content = mutated(chance.choice(samples), chance)
        outcome, how = outcome_of(reader, content)
        if outcome not in ("accepted", "refused", *outcomes):
            print(f"{name}, input {outcomes.total()}: {outcome}: {how!r}", flush=True)
            if keep:
                (keep / f"{name}-{outcomes.total()}").write_bytes(content)
        outcomes[outcome] += 1
    inputs, accepted, _ = outcomes.total(), outcomes.pop("accepted", 0), outcomes.pop("refused", 0)
    print(
        f"{name}: {spent_s:.0f} s, {inputs} inputs, {accepted} accepted, {outcomes.total()} faults",
        flush=True,
    )
    return len(outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(description="Gives each reader damaged input.")
    parser.add_argument("--seconds", type=float, default=600, help="for each reader")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-k", dest="readers", action="append", choices=READERS)
    parser.add_argument(
        "--keep", type=lambda text: Path(text).resolve(), help="a folder for inputs that fail"
    )
    arguments = parser.parse_args()
    signal.signal(signal.SIGPROF, _raise_hang)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["FUSEWATCH_CACHE"] = str(Path(folder, "cache"))
        names = arguments.readers or READERS
        sys.exit(bool(sum(fuzz(name, arguments.seconds, arguments.seed, arguments.keep) for name in names)))


if __name__ == "__main__":
    main()
