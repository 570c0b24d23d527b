"""For `kills.py`: the commands to kill, what each starts from, and the facts that each leaves."""

import gzip
import json
import re
import shutil
import sqlite3
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from kills_jobs import OWN_FOLDERS, Job

from fusewatch.db import Database
from fusewatch.db.document.base import fingerprint

# Its first item says what kind of fact it is.
Fact = tuple[object, ...]

DB = ".fusewatch/results.db"
CHAIN = """<ir_version: 8, opset_import: ["" : 17]>
chain (float[8] x) => (float[8] y) { a = Abs(x) b = Sqrt(a) y = Add(a, b) }"""
BENCHMARK = '[[benchmark]]\nname = "{0}"\ncommand = "cat {0}.json"\n'
MODEL = '[[model]]\nsource = "chain.onnxtxt"\n'
NAMES = ("a", "b", "c")
ONE_SHARD = ["--shard", "1/2", "--fail-on", "never"]


def git(folder: Path, *arguments: str) -> str:
    identity = ["-c", "user.name=Kills", "-c", "user.email=kills@example.invalid"]
    done = subprocess.run(["git", *identity, *arguments], cwd=folder, capture_output=True, text=True)
    return done.stdout if done.returncode == 0 else f"git failed: {done.stderr}"


class Scene:
    """Brings a folder to the state that a trial starts from."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.work = folder, folder / "work"
        for name in (*OWN_FOLDERS, "work"):
            (folder / name).mkdir(parents=True)
        git(folder, "init", "--bare", "--template=", "remote.git")
        git(self.work, "init", "--template=")
        git(self.work, "remote", "add", "origin", "../remote.git")
        (self.work / "chain.onnxtxt").write_text(CHAIN)
        self.configure("".join(map(BENCHMARK.format, NAMES)))
        self.commit(10)

    def configure(self, text: str) -> None:
        (self.work / "fusewatch.toml").write_text(f"budget = 0.01\n{text}")

    def commit(self, gemm_ms: float) -> None:
        for name in NAMES:
            times = {"gemm": gemm_ms if name == "a" else 7, "conv": 5, "norm": 2}
            entries = [{"name": key, "unit": "ms", "value": value} for key, value in times.items()]
            (self.work / f"{name}.json").write_text(json.dumps(entries))
        git(self.work, "add", "--", "*.json", "*.toml", "*.onnxtxt")
        git(self.work, "commit", "--allow-empty", "--message", f"Take {gemm_ms} ms")

    def do(self, *arguments: str) -> None:
        job = Job(self.folder, arguments)
        if job.finish() not in (0, 1):
            raise SystemExit(f"`{' '.join(arguments)}` fails even when left alone:\n{job.log}")

    def night(self, gemm_ms: float, triaged: bool = False) -> None:
        self.commit(gemm_ms)
        self.do("nightly", "-k", "a")
        if triaged:
            with Database(self.work / DB) as database:
                alert = database.alerts()[0].id
            self.do("alerts", "ack", alert, "--note", "Known")

    def history(self, *between: str) -> None:
        """A night, a command, and a night with an alert that someone has seen."""
        self.night(10)
        if between:
            self.do(*between)
        self.night(13, triaged=True)

    def forget(self, *paths: str) -> None:
        for path in paths:
            shutil.rmtree(self.folder / path)


def _shard(scene: Scene) -> list[str]:
    return ["run", *ONE_SHARD]


def _shard_with_model(scene: Scene) -> list[str]:
    # Its variant compiles kernels.
    return ["run", "chain.onnxtxt", "--variants", "fused,fused-plus", *ONE_SHARD]


def _first_night(scene: Scene) -> list[str]:
    return ["nightly"]


def _night_with_drop(scene: Scene) -> list[str]:
    scene.history()
    scene.commit(20)
    return ["nightly", "-k", "a"]


def _night_with_new_yardstick(scene: Scene) -> list[str]:
    scene.night(10)
    scene.commit(10)
    return ["nightly", "-k", "a", "--yardstick", "git:HEAD"]


def _night_with_model(scene: Scene) -> list[str]:
    # A change that is not committed cannot be pinned, so no runtime is installed.
    scene.configure(f'variants = ["fused"]\n{MODEL}{BENCHMARK.format("a")}')
    return ["nightly"]


def _import(scene: Scene) -> list[str]:
    scene.history()
    scene.do("export", "-o", "all.jsonl")
    scene.forget("work/.fusewatch")
    days = [f"k,{100 if day < 9 else 50},c{day},2024-01-{day:02}\n" for day in range(1, 13)]
    (scene.work / "old.csv").write_text("case,rate,commit,date\n" + "".join(days))
    return ["import", "all.jsonl", "old.csv"]


def _publish(scene: Scene) -> list[str]:
    (scene.work / "site").mkdir()
    (scene.work / "site/CNAME").write_text("The user's own.")
    scene.history("publish", "site")
    return ["publish", "site"]


def _first_push(scene: Scene) -> list[str]:
    scene.history()
    return ["history", "push"]


def _push_of_pack(scene: Scene) -> list[str]:
    scene.history("history", "push")
    scene.do("history", "pack", "-o", "pack.jsonl")
    scene.forget("FUSEWATCH_CACHE/history", "work/.fusewatch")
    return ["history", "push", "pack.jsonl"]


def _pull(scene: Scene) -> list[str]:
    scene.history("history", "push")
    scene.do("history", "push")
    scene.forget("FUSEWATCH_CACHE/history", "work/.fusewatch")
    return ["history", "pull"]


def _pack(scene: Scene) -> list[str]:
    scene.history("history", "push")
    scene.forget("FUSEWATCH_CACHE/history")
    (scene.work / "pack.jsonl").write_text("An earlier pack.")
    return ["history", "pack", "-o", "pack.jsonl"]


@dataclass(frozen=True)
class Trial:
    command: str
    # Of 1,000 kills. The dear ones get fewer.
    kills: int
    # Returns the command's arguments.
    set_up: Callable[[Scene], list[str]]


TRIALS = {
    "run": Trial("run", 110, _shard),
    "run-model": Trial("run", 6, _shard_with_model),
    "nightly-first": Trial("nightly", 30, _first_night),
    "nightly-drop": Trial("nightly", 50, _night_with_drop),
    "nightly-yardstick": Trial("nightly", 20, _night_with_new_yardstick),
    "nightly-model": Trial("nightly", 4, _night_with_model),
    "import": Trial("import", 190, _import),
    "publish": Trial("publish", 30, _publish),
    "push": Trial("history push", 140, _first_push),
    "push-pack": Trial("history push", 90, _push_of_pack),
    "pull": Trial("history pull", 170, _pull),
    "pack": Trial("history pack", 160, _pack),
}


def facts_of(folder: Path) -> Counter[Fact]:
    return Counter([*_stored(folder / "work" / DB), *_pushed(folder / "remote.git"), *_files(folder)])


def _stored(path: Path) -> Iterator[Fact]:
    with tempfile.TemporaryDirectory() as aside:
        # A copy, since opening the database would mend it before the next job could try.
        for file in path.parent.glob(f"{path.name}*"):
            shutil.copy(file, aside)
        if not (copy := Path(aside, path.name)).exists():
            return
        with closing(sqlite3.connect(copy)) as raw:
            faults = [*raw.execute("PRAGMA integrity_check"), *raw.execute("PRAGMA foreign_key_check")]
            yield from (("damage", fault) for fault in faults if fault != ("ok",))
            if not raw.execute("SELECT name FROM sqlite_master").fetchone():
                return
        with Database(copy) as database, database.snapshot() as snapshot:
            for run, _ in snapshot.runs:
                yield "run", run.kind, run.commit
                yield "state", run.kind, run.commit, run.state, run.complete
                for row in run.rows:
                    # A model's rate differs from run to run, and a driver's is what its file says.
                    rates = (row.rate_old, row.rate_new, row.speed) if row.benchmark else bool(row.rate_new)
                    yield "row", run.kind, run.commit, row.case, row.new.variant, row.accuracy, rates
                    yield "measurement", fingerprint(row.model_dump_json())
            for alert in snapshot.alerts:
                yield "alert", alert.case, alert.kind, alert.first_bad.commit, alert.state, alert.confirmed
                yield from (("triage", alert.case, each.model_dump_json()) for each in alert.log)


def _pushed(remote: Path) -> Iterator[Fact]:
    if any((remote / "refs/heads").iterdir()):
        # Each commit with the files that it adds, which git has to read to name them.
        for line in git(remote, "log", "--all", "--format=%s", "--numstat").splitlines():
            yield "branch", line


def _files(folder: Path) -> Iterator[Fact]:
    work = folder / "work"
    for path in (*work.iterdir(), *work.glob("site/*")):
        name = str(path.relative_to(work))
        if name in (".git", ".fusewatch"):
            continue
        if path.name.startswith("."):
            yield "litter", name
        elif path.is_file():
            yield "file", name
            yield "list" if path.name == "fusewatch-files.txt" else "content", name, _content(path)
    for path in folder.glob("TMPDIR/*"):
        # With these bytes Python's `tempfile` tries the folder out, and no program can guard that moment.
        if not (path.is_file() and len(path.name) == 8 and path.read_bytes() in (b"", b"blat")):
            yield "litter", "TMPDIR", path.name
    for pattern in ("FUSEWATCH_CACHE/scratch/*", "FUSEWATCH_CACHE/unstored/*"):
        yield from (("litter", pattern, path.name) for path in folder.glob(pattern))
    yield from (("kernels",) for _ in folder.glob("FUSEWATCH_CACHE/kernels/*-*"))


def _content(path: Path) -> int:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".data" else path.read_bytes()
    # A page says when it was published.
    return hash(re.sub(rb"\d+", b"0", content) if path.suffix == ".html" else content)
