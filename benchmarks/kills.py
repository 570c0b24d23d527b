"""Kills commands at random moments, runs them again, and compares with a run that was left alone.

python benchmarks/kills.py [--kills 1000] [--seed 0] [-k TRIAL]

Half of the moments are spread over a job's time. The others closely follow one of its commits, renames, new
files or new processes, so that the short steps get their share. The next attempt may be killed too.
"""

import argparse
import os
import random
import re
import shutil
import signal
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from kills_jobs import Job, prepare_to_fork
from kills_trials import DB, TRIALS, Fact, Scene, Trial, facts_of

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
MOST_IN_A_ROW = 4
# Facts that may be otherwise until a job has come to its end.
PASSING = ("state", "litter", "list", "kernels")
_ROW = "(SELECT max(id) FROM comparisons)"
SABOTAGE = {
    "lost": f"DELETE FROM details WHERE comparison_id = {_ROW}; DELETE FROM comparisons WHERE id = {_ROW}",
    "extra": f"""CREATE TEMP TABLE twin AS SELECT * FROM comparisons WHERE id = {_ROW};
        INSERT INTO details SELECT comparison_id + 1, document FROM details WHERE comparison_id = {_ROW};
        UPDATE twin SET id = id + 1, fingerprint = 'twin'; INSERT INTO comparisons SELECT * FROM twin""",
}


def differences(
    found: Counter[Fact], least: Counter[Fact], most: Counter[Fact], ignored: tuple[str, ...] = ()
) -> list[str]:
    lost = [f"lost {fact}" for fact in least - found if fact[0] not in ignored]
    # No two runs measure the same, so a measurement can only be missed.
    return lost + [f"extra {fact}" for fact in found - most if fact[0] not in (*ignored, "measurement")]


def only(kind: str, facts: Counter[Fact]) -> Counter[Fact]:
    return Counter({fact: count for fact, count in facts.items() if fact[0] == kind})


class Bench:
    """Plays one trial again and again, always in one folder, since caches and remotes go by their paths."""

    def __init__(self, trial: Trial, root: Path, chance: random.Random) -> None:
        self._folder, self._start, self._chance = root / "now", root / "start", chance
        self._measures = trial.command in ("run", "nightly")
        self._arguments = trial.set_up(Scene(self._folder))
        shutil.copytree(self._folder, self._start, symlinks=True)
        self._before = facts_of(self._folder)
        began, job = time.monotonic(), Job(self._folder, self._arguments)
        self._status = job.finish()
        self._length_s, self._changes = time.monotonic() - began, job.changes
        if self._status not in (0, 1):
            sys.exit(f"`{' '.join(self._arguments)}` fails even when left alone:\n{job.log}")
        after = facts_of(self._folder)
        self._after = after - only("measurement", after) + only("measurement", self._before)
        if self._measures:
            self._prove_the_checks()

    def _prove_the_checks(self) -> None:
        database = self._folder / "work" / DB
        sound = database.read_bytes()
        for word, script in SABOTAGE.items():
            database.write_bytes(sound)
            with closing(sqlite3.connect(database)) as raw:
                raw.executescript(script)
            faults = differences(facts_of(self._folder), self._after, self._after)
            if not any(fault.startswith(f"{word} ('row'") for fault in faults):
                sys.exit(f"The checks miss a row that is {word} on purpose.")

    def play(self, most_kills: int) -> tuple[list[str], list[str]]:
        """Returns the kills that hit, and the faults."""
        shutil.rmtree(self._folder)
        shutil.copytree(self._start, self._folder, symlinks=True)
        kills: list[str] = []
        kept, planned = self._before, min(most_kills, self._chance.randint(1, MOST_IN_A_ROW))
        while True:
            job, how, story = self._start_job(len(kills) < planned)
            status, found = job.finish(), facts_of(self._folder)
            faults = [f"orphan {command}" for command in job.orphans]
            faults += ["a traceback"] * ("Traceback" in job.log) + ["a stale lock"] * ("waiting" in job.log)
            least = self._before & self._after | only("measurement", kept)
            # Once the status is settled, a signal no longer changes it. That is no hit.
            if how is None or status in (0, 1):
                faults += [f"status {status}"] * (status != self._status)
                faults += differences(found, self._after | least, self._after)
                is_over = True
            else:
                kills.append(story)
                faults += self._faults_of_ending(job, how, status)
                faults += differences(found, least, self._before | self._after, PASSING)
                # What has done all of its work is rightly followed by a new run.
                is_over = self._measures and not differences(found, self._after, self._after, ("litter",))
                announced = len(re.findall(r"^\d+/\d+ [\w/]+, ", job.log, re.MULTILINE))
                faults += ["an announced row lost"] * (announced > only("row", found - self._before).total())
            if faults:
                print(f"-- the last job, with {story or 'no signal'} --\n{job.log}")
            if faults or is_over:
                return kills, faults
            kept = found

    def _start_job(self, to_kill: bool) -> tuple[Job, signal.Signals | None, str]:
        chance, cue = self._chance, None
        delay_s = chance.uniform(0, self._length_s)
        if to_kill and chance.random() < 0.5:
            kind = chance.choice(sorted(self._changes))
            cue, delay_s = (kind, chance.randint(1, self._changes[kind])), 10 ** chance.uniform(-5, -2)
        job = Job(self._folder, self._arguments, cue)
        if not (to_kill and job.reaches(delay_s, after_cue=bool(cue))):
            return job, None, ""
        how = chance.choice(SIGNALS)
        # A terminal sends Ctrl-C to the whole group, and some CI systems the other two.
        whom = "group" if how == signal.SIGINT or chance.random() < 0.5 else "process"
        (os.killpg if whom == "group" else os.kill)(job.pid, how)
        return job, how, f"{how.name} to the {whom} {delay_s * 1000:.2f} ms after {cue or 'the start'}"

    @staticmethod
    def _faults_of_ending(job: Job, how: signal.Signals, status: int | None) -> list[str]:
        # A signal that comes before the job's first line finds no handler.
        if status == -how and (how == signal.SIGKILL or not job.log):
            return []
        return [f"status {status}"] * (status != 130) + ["no cause"] * (f"by {how.name}." not in job.log)


def main() -> None:
    parser = argparse.ArgumentParser(description="Kills commands at random moments.")
    parser.add_argument("--kills", type=int, default=1000, help="for all trials together")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-k", dest="trials", action="append", choices=TRIALS, help="only its share")
    arguments = parser.parse_args()
    prepare_to_fork()
    counts: Counter[str] = Counter()
    faulty = 0
    for name in arguments.trials or TRIALS:
        trial, began, done = TRIALS[name], time.monotonic(), 0
        share = max(1, round(trial.kills * arguments.kills / 1000))
        with tempfile.TemporaryDirectory() as root:
            bench = Bench(trial, Path(root), random.Random(f"{arguments.seed} {name}"))
            while done < share:
                kills, faults = bench.play(share - done)
                if faults and not kills:
                    sys.exit(f"Two runs of {name} differ even when left alone: {faults}")
                done, faulty = done + len(kills), faulty + bool(faults)
                if kills:
                    print(f"{name} {done}: {'; '.join(kills)}: {', '.join(faults[:6]) or 'sound'}")
        counts[trial.command] += done
        print(f"== {name}: {done} kills in {time.monotonic() - began:.0f} s")
    print(f"{faulty} of {counts.total()} kills left a fault. By command: {dict(counts)}")
    sys.exit(bool(faulty))


if __name__ == "__main__":
    main()
