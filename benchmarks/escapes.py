"""How many wrong models pass as right: python benchmarks/escapes.py COMMAND WORK_FOLDER

    make     makes and grades the mutants. They are synthetic, and mutants.py says which of them count.
    judge    asks Fusewatch or Polygraphy about each that counts, and about each unmutated original.
    report   gives each judge's share by band, kind, precision and model, and lists its escapes.
    write    writes one mutant's file, to look into an escape.
    zoo      looks for false failures: right compilers against `unfused`, on a zoo.

Results are JSON lines in the work folder, and a command that was stopped goes on where it was.
Fusewatch catches a mutant if a row's accuracy is `failed` or `error`, and Polygraphy if its status is not 0.
"""

import argparse
import contextlib
import dataclasses
import json
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import onnx
from mutants import MULTIPLE, PRECISIONS, QUOTAS, Edit, make_mutants, mutate, original_file

CAUGHT = ("failed", "error")
BAND_EDGES = (MULTIPLE, 10, 30, 100, 1000, math.inf)
COMMAND_LINE = "-command-line"
ZOO_VARIANTS = ("fused", "fused-plus", "onnxslim", "openvino")
ZOO_CONFIG = '[variant.onnxslim]\ntransform = "onnxslim"\n\n[variant.openvino]\nbackend = "openvino"\n'

# From the files of an original and its mutant to an accuracy and a message.
Judge = Callable[[Path, Path], tuple[str, str]]


def read_records(path: Path) -> dict[str, dict]:
    """The last record of each id. A line that a kill cut short is passed over."""
    records = {}
    for line in path.read_text().splitlines() if path.exists() else ():
        with contextlib.suppress(json.JSONDecodeError):
            record = json.loads(line)
            records[record["id"]] = record
    return records


def append_record(path: Path, record: dict) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as stream:
        stream.seek(max(0, stream.tell() - 1))
        start = "" if stream.read() in (b"", b"\n") else "\n"
        stream.write(f"{start}{json.dumps(record)}\n".encode())


def mutants_file(work: Path, seed: int) -> Path:
    return work / f"seed-{seed}" / "mutants.jsonl"


def verdicts_file(options: argparse.Namespace, name: str) -> Path:
    return mutants_file(options.work, options.seed).with_name("verdicts") / f"{name}.jsonl"


def read_mutants(options: argparse.Namespace) -> dict[str, dict]:
    if not (records := read_records(mutants_file(options.work, options.seed))):
        sys.exit(f"{options.work} has no mutants of seed {options.seed}. Run `make` first.")
    return records


def make(options: argparse.Namespace) -> None:
    path = mutants_file(options.work, options.seed)
    earlier = [
        each for seed in options.unlike for each in read_records(mutants_file(options.work, seed)).values()
    ]
    avoided = {(each["model"], each["precision"], each["text"]) for each in earlier}
    for name in options.model:
        for precision in options.precision:
            folder = options.work / "originals"
            for record in make_mutants(folder, name, precision, options.seed, read_records(path), avoided):
                append_record(path, record)
                print(f"{record['id']:20}{band_of(record):16}{record['text']}", flush=True)


def write_mutant(work: Path, record: dict, path: Path) -> Path:
    """Returns its original. A record with no edit gives a copy of that."""
    original = original_file(work / "originals", record["model"], record["precision"])
    if "edit" in record:
        onnx.save(mutate(onnx.load(original), Edit(*record["edit"])), path)
    else:
        shutil.copyfile(original, path)
    return original


def write(options: argparse.Namespace) -> None:
    if (record := read_mutants(options).get(options.id)) is None:
        sys.exit(f"There is no mutant {options.id}.")
    path = options.work / f"{options.id}.onnx"
    print(f"fusewatch compare --old {write_mutant(options.work, record, path)} --new {path}")


@contextlib.contextmanager
def in_empty_folder() -> Iterator[Path]:
    """Away from any fusewatch.toml, and from an active environment, which would be the `current` build."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), mock.patch.dict(os.environ):
        for variable in ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONDONTWRITEBYTECODE"):
            os.environ.pop(variable, None)
        # A row starts several processes, each of which might compile NumPy's source again.
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(folder, "bytecode"))
        yield Path(folder)


@contextlib.contextmanager
def untimed() -> Iterator[None]:
    with (
        mock.patch("fusewatch.runner.measure.row._time", lambda *_, **__: None),
        mock.patch("fusewatch.runner.measure.row._profiles", lambda *_, **__: [{}, {}]),
    ):
        yield


def worst_of(rows: list[tuple[str, str | None]]) -> tuple[str, str]:
    accuracy, message = max(rows, key=lambda row: (row[0] in CAUGHT, row[0] != "passed"))
    return accuracy, message or ""


@contextlib.contextmanager
def fusewatch_in_process() -> Iterator[Judge]:
    from fusewatch.db import Database
    from fusewatch.runner import compare
    from fusewatch.runner.prepare.client import Preparer

    def ask(original: Path, mutant: Path) -> tuple[str, str]:
        run = compare(old=original, new=mutant, database=database)
        return worst_of([(row.accuracy, row.message) for row in run.rows])

    with (
        untimed(),
        Database(Path("results.db").absolute()) as database,
        Preparer() as preparer,
        mock.patch("fusewatch.runner.api.Preparer", lambda: contextlib.nullcontext(preparer)),
    ):
        yield ask


def fusewatch_command(original: Path, mutant: Path) -> tuple[str, str]:
    program = Path(sys.executable).with_name("fusewatch")
    # The budget is for timing only.
    flags = ["--budget", "1", "--format", "json", "--db", "results.db"]
    command = [program, "compare", "--old", original, "--new", mutant, *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode not in (0, 1):
        raise RuntimeError(done.stderr)
    return worst_of([(row["accuracy"], row.get("message")) for row in json.loads(done.stdout)["rows"]])


def polygraphy_judge(command_line: bool) -> Judge:
    from polygraphy.tools import main as polygraphy_main

    def run(model: Path, *flags: str) -> tuple[int, str]:
        words = [str(Path(sys.executable).with_name("polygraphy")), "run", str(model), "--onnxrt", *flags]
        if command_line:
            done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            return done.returncode, done.stdout
        with (
            tempfile.TemporaryFile("w+") as said,
            contextlib.redirect_stdout(said),
            contextlib.redirect_stderr(said),
            mock.patch.object(sys, "argv", words),
        ):
            try:
                status = polygraphy_main()
            except SystemExit as stop:
                status = stop.code
            except Exception as error:  # As a process, it would end with status 1.
                return 1, f"[!] {error}"
            said.seek(0)
            return status, said.read()

    def ask(original: Path, mutant: Path) -> tuple[str, str]:
        inputs, outputs = f"{original.stem}-inputs.json", f"{original.stem}-outputs.json"
        if not Path(outputs).exists():
            status, said = run(original, "--save-inputs", inputs, "--save-outputs", outputs)
            if status:
                raise RuntimeError(said)
        status, said = run(mutant, "--load-inputs", inputs, "--load-outputs", outputs)
        complaint = re.search(r"\[[E!]\]\s*(.*)", said)
        return "failed" if status else "passed", complaint[1] if complaint else ""

    return ask


def open_judge(options: argparse.Namespace) -> contextlib.AbstractContextManager[Judge]:
    if options.tool == "polygraphy":
        return contextlib.nullcontext(polygraphy_judge(options.command_line))
    return contextlib.nullcontext(fusewatch_command) if options.command_line else fusewatch_in_process()


def selected(options: argparse.Namespace) -> list[dict]:
    """The chosen mutants that count, after the originals that they come from."""
    records = [
        each
        for each in read_mutants(options).values()
        if each["counts"] and each["model"] in options.model and each["precision"] in options.precision
    ]
    if options.escaped:
        if not (earlier := read_records(verdicts_file(options, options.escaped))):
            sys.exit(f"There are no verdicts named {options.escaped}.")
        escapes = {key for key, verdict in earlier.items() if verdict["accuracy"] not in CAUGHT}
        records = [each for each in records if each["id"] in escapes]
    records = records[:: options.every]
    if options.command_line:
        return records
    cells = dict.fromkeys((each["model"], each["precision"]) for each in records)
    return [
        {"id": "-".join([*cell, "original"]), "model": cell[0], "precision": cell[1]} for cell in cells
    ] + records


def judge(options: argparse.Namespace) -> None:
    if options.python and options.python.absolute() != Path(sys.executable):
        os.execv(options.python, [options.python.absolute(), __file__, *sys.argv[1:]])
    name = options.name or ("release" if options.python and options.tool == "fusewatch" else options.tool)
    path = verdicts_file(options, name + (COMMAND_LINE if options.command_line else ""))
    judged = {} if options.again else read_records(path)
    records = [each for each in selected(options) if each["id"] not in judged]
    with in_empty_folder() as folder, open_judge(options) as ask:
        for number, record in enumerate(records, 1):
            started, mutant = time.perf_counter(), folder / f"{record['id']}.onnx"
            original = write_mutant(options.work, record, mutant)
            try:
                accuracy, message = ask(original, mutant)
            except Exception as error:  # A tool that breaks has caught nothing.
                accuracy, message = "no verdict", repr(error)
            mutant.unlink()
            seconds = round(time.perf_counter() - started, 2)
            append_record(
                path, {"id": record["id"], "accuracy": accuracy, "message": message, "seconds": seconds}
            )
            print(
                f"{number}/{len(records)} {record['id']:24}{accuracy:11}{seconds:5.1f} s  {message[:100]}",
                flush=True,
            )


def band_of(record: dict) -> str:
    if record["outcome"] != "moves":
        return record["outcome"]
    if record["movement"] is None:
        return "not finite"
    high = next(edge for edge in BAND_EDGES if record["movement"] <= edge)
    low = BAND_EDGES[BAND_EDGES.index(high) - 1]
    return f"{low:4}× to {high}×" if math.isfinite(high) else f"{low:4}× or more"


def share(hits: list[bool]) -> str:
    return f"{sum(hits)}/{len(hits)} {sum(hits) / len(hits):6.1%}" if hits else "-"


def report(options: argparse.Namespace) -> None:
    records = read_mutants(options)
    counted = {key: each for key, each in records.items() if each["counts"]}
    print(f"{len(records)} synthetic mutants were made with seed {options.seed}, and {len(counted)} count.")
    for outcome, number in Counter(
        each["outcome"] for each in records.values() if not each["counts"]
    ).items():
        print(f"Left out, {outcome}: {number}")
    stored = {
        path.stem: read_records(path) for path in sorted(verdicts_file(options, "any").parent.glob("*.jsonl"))
    }
    judges = {name: each for name, each in stored.items() if not name.endswith(COMMAND_LINE)}
    print_shares(counted, judges)
    for name, verdicts in judges.items():
        if sample := stored.get(name + COMMAND_LINE):
            same = [
                each["accuracy"] == verdicts[key]["accuracy"]
                for key, each in sample.items()
                if key in verdicts
            ]
            print(f"\n{name} agrees with its real command line on {share(same)}")
        print_mistakes(name, counted, verdicts)


def print_shares(counted: dict[str, dict], judges: dict[str, dict]) -> None:
    def line(label: str, number: object, cells: list[str]) -> None:
        print(f"{label:20}{number:>6}" + "".join(f"{cell:>18}" for cell in cells))

    def caught(label: str, keys: list[str]) -> None:
        hits = [[each[key]["accuracy"] in CAUGHT for key in keys if key in each] for each in judges.values()]
        line(label, len(keys), list(map(share, hits)))

    print()
    line("", "count", list(judges))
    caught("caught", list(counted))
    caught("  shown when fused", [key for key, each in counted.items() if not each["hidden"]])
    caught("  hidden by fusion", [key for key, each in counted.items() if each["hidden"]])
    originals = [
        [each for key, each in verdicts.items() if key not in counted] for verdicts in judges.values()
    ]
    line("originals passed", "", [share([each["accuracy"] == "passed" for each in own]) for own in originals])
    seconds = [
        statistics.median(each["seconds"] for each in verdicts.values()) for verdicts in judges.values()
    ]
    line("median seconds", "", [f"{each:.1f}" for each in seconds])
    for heading in ("band", "kind", "precision", "model"):
        groups = defaultdict(list)
        for key, record in counted.items():
            groups[band_of(record) if heading == "band" else record[heading]].append(key)
        print(f"\nBy {heading}")
        for label in sorted(groups):
            caught(f"  {label}", groups[label])


def print_mistakes(name: str, counted: dict[str, dict], verdicts: dict[str, dict]) -> None:
    print(f"\nWhat {name} got wrong")
    for key, verdict in verdicts.items():
        accuracy = verdict["accuracy"]
        if (record := counted.get(key)) is None:
            if accuracy != "passed":
                print(f"  {key:24}{accuracy:11}{verdict['message']}")
        elif accuracy not in CAUGHT:
            movement = f"{record['movement']:.1f}×" if record["movement"] else band_of(record)
            text = record["text"] + (" (hidden by fusion)" if record["hidden"] else "")
            print(f"  {key:20}{accuracy:11}{movement:>13} on input {record['input']:<3}{text}")


def zoo(options: argparse.Namespace) -> None:
    from fusewatch.db import Comparison, Database
    from fusewatch.runner.measure.execution import Executor, Progress
    from fusewatch.runner.measure.plan import Request
    from fusewatch.runner.measure.planners import plan_variants
    from fusewatch.runner.prepare.client import Preparer
    from fusewatch.runner.zoo.selection import Selection

    path = options.work / f"zoo-{Path(options.zoo).stem}.jsonl"
    which = str(Path(options.zoo).absolute()) if Path(options.zoo).is_file() else options.zoo

    def show(record: dict) -> None:
        print(f"{record['row']:56} {record['accuracy']:9}{record['message']}", flush=True)

    class Recorder(Progress):
        def row_finished(self, row: Comparison) -> None:
            label = f"{row.case}, batch {row.batch}, {row.precision}, {row.new.variant}"
            record = {"id": row.id, "row": label, "accuracy": row.accuracy, "message": row.message or ""}
            append_record(path, record)
            show(record)

    settled = set() if options.again else set(read_records(path))
    if options.failed:
        settled -= {key for key, each in read_records(path).items() if each["accuracy"] != "passed"}
    with in_empty_folder() as folder, untimed(), Database(folder / "results.db") as database:
        (config := folder / "variants.toml").write_text(ZOO_CONFIG)
        request = Request(Selection(zoo=which, config_file=config, pattern=options.k))
        with Preparer() as preparer, plan_variants(request, ["unfused", *options.variant], "current") as plan:
            if left := [row for row in plan.rows if row.id not in settled]:
                Executor(preparer, database, Recorder()).execute(dataclasses.replace(plan, rows=left))
    records = read_records(path)
    print(f"\nAll {len(records)} rows so far: {dict(Counter(each['accuracy'] for each in records.values()))}")
    for each in records.values():
        if each["accuracy"] != "passed":
            show(each)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands, of = parser.add_subparsers(required=True), {}
    for command in (make, judge, report, write, zoo):
        of[command] = commands.add_parser(command.__name__)
        of[command].set_defaults(command=command)
        of[command].add_argument("work", type=lambda text: Path(text).absolute(), help="the work folder")
    for command in (make, judge, report, write):
        of[command].add_argument("--seed", type=int, default=0)
    for command in (make, judge):
        of[command].add_argument("--model", nargs="+", choices=QUOTAS, default=list(QUOTAS))
        of[command].add_argument("--precision", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    for command in (judge, zoo):
        of[command].add_argument("--again", action="store_true", help="also what has a verdict already")
    of[make].add_argument("--unlike", nargs="+", type=int, default=[], help="seeds whose edits to avoid")
    of[judge].add_argument("tool", choices=("fusewatch", "polygraphy"))
    of[judge].add_argument("--python", type=Path, help="the interpreter of another release")
    of[judge].add_argument("--name", help="for the verdicts; by default the tool's, or release with --python")
    of[judge].add_argument("--every", type=int, default=1, metavar="N", help="only every N-th mutant")
    of[judge].add_argument("--escaped", metavar="NAME", help="only what escaped in these verdicts")
    of[judge].add_argument("--command-line", action="store_true", help="run the real command, unpatched")
    of[write].add_argument("id")
    of[zoo].add_argument("--zoo", default="standard")
    of[zoo].add_argument("-k", metavar="PATTERN")
    of[zoo].add_argument("--variant", nargs="+", choices=ZOO_VARIANTS, default=ZOO_VARIANTS)
    of[zoo].add_argument("--failed", action="store_true", help="judge again the rows that did not pass")
    return parser.parse_args()


if __name__ == "__main__":
    arguments = parse_arguments()
    arguments.command(arguments)
