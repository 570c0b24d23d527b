"""For `fuzz.py`: each reader with its samples, and what its caller goes on to do with what it accepts."""

import io
import json
import lzma
import os
import shutil
import subprocess
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from fusewatch.app.branch import layout, sync
from fusewatch.app.branch.packs import push_pack
from fusewatch.app.branch.remote import Branch
from fusewatch.app.forges.comment_text import MAX_COMMENT_CHARS, render_comment
from fusewatch.app.tables.alerts import print_alerts
from fusewatch.app.tables.formats import print_run
from fusewatch.app.transfer.files import export, import_files
from fusewatch.app.transfer.source import Settings
from fusewatch.app.untrusted import parse_result
from fusewatch.db import Database, InputError
from fusewatch.db.schema import metadata
from fusewatch.runner.config.loading import parse_config
from fusewatch.runner.config.schema import BenchmarkSettings, Feeding
from fusewatch.runner.history.alerts import update_alerts
from fusewatch.runner.history.imported import as_shown
from fusewatch.runner.measure.benchmark_outputs import Outputs, OutputsError
from fusewatch.runner.models.files import digest_of, inspect_model
from fusewatch.runner.prepare.stored_tensors import read_stored

ROOT = Path(__file__).resolve().parent.parent
EXPORTS = "tests/db/released/*/export.jsonl"
STAMPED = Settings(commit="0a1b2c3", date="2026-03-01", better={"": "lower"})
GRAPH = onnx.parser.parse_graph("g (float[2,3] x, string[2] s) => (float[2,3] y) { y = Abs(x) }")
TENSOR = np.arange(6, dtype=np.float32).reshape(2, 3)


@dataclass(frozen=True)
class Reader:
    samples: Callable[[], list[bytes]]
    # Works in the current folder, and refuses with InputError.
    read: Callable[[bytes], object]


def files(*patterns: str) -> list[bytes]:
    return [path.read_bytes() for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def saved(name: str, content: bytes) -> Path:
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


@cache
def _database() -> Database:
    return Database("fuzz.db")


@contextmanager
def empty_database() -> Iterator[Database]:
    """Always the same one, since a new one would compile every statement again."""
    with _database()._connections.writing() as connection:
        for table in reversed(metadata.sorted_tables):
            connection.execute(table.delete())
    vars(_database()).pop("_kept_points", None)
    yield _database()


def show(database: Database) -> None:
    """Does what `import`, `alerts list` and `report` do next. None of it may refuse what is stored."""
    try:
        update_alerts(database)
        print_alerts(database.alerts(), "table")
        with database.snapshot() as snapshot:
            runs = [run for run, _ in snapshot.runs]
        for run in runs:
            shown = as_shown(database, run) if run.kind == "import" else run
            for format in ("table", "markdown", "json", "csv"):
                print_run(shown, format)
    except InputError as error:
        raise AssertionError("It was stored, and then refused.") from error


def imported(content: bytes, settings: Settings = STAMPED, name: str = "input") -> None:
    with empty_database() as database:
        import_files(database, [saved(name, content)], settings)
        show(database)


def tool(pattern: str) -> Reader:
    return Reader(partial(files, f"tests/runner/formats/samples/{pattern}"), imported)


def _data_js() -> list[bytes]:
    def entry(day: int, tool: str) -> dict[str, object]:
        benches = [{"name": "a", "unit": "ns/op", "value": day}, {"name": "b", "unit": "MB", "value": 2.5}]
        commit = {"id": f"abcdef{day}", "message": "Title\n\nBody"}
        return {"commit": commit, "date": 1_700_000_000_000 + day * 10**8, "tool": tool, "benches": benches}

    suites = {"Benchmark": [entry(day, "customSmallerIsBetter") for day in (1, 2)], "Go": [entry(2, "go")]}
    return [b"window.BENCHMARK_DATA = " + json.dumps({"lastUpdate": 1, "entries": suites}, indent=1).encode()]


def _asv() -> list[bytes]:
    results = {
        "m.time_a": [[0.5, None], [["1", "2"]], "f00d"],
        "m.peakmem_b": [[1e8], []],
        "m.track_c": [[3.0], [], "beef"],
    }
    about = {"commit_hash": "0a1b2c3d", "env_name": "py3", "date": 1_700_000_000_000, "version": 2}
    columns = {"params": {"machine": "m"}, "result_columns": ["result", "params", "version"]}
    return [json.dumps(about | columns | {"results": results}, indent=1).encode()]


def _history_csv() -> list[bytes]:
    return [
        b"case,latency_ms,commit,date\nr,0.81,0a1b2c3,2024-01-02\nr,0.84,4d5e6f7,2024-01-03T10:00+02:00\n",
        b"Case;Rate (samples/s);Commit;Date;Batch\n"
        b"r;1.234,5;0a1b2c3;13.01.2024;8\nr;99,5;4d5e6f7;14.01.2024;8\n",
        b'case,value,unit,better,variant,machine,commit,date\n"a,b",7,MB,lower,v,m,abc1234,1700000000\n'
        b'"a,b",0,MB,lower,v,m,abc1235,1700090000\nc,3,us,,v,m,abc1235,1700090000\n',
    ]


def _own_csv() -> list[bytes]:
    sheets = []
    for content in files(EXPORTS):
        with empty_database() as database:
            import_files(database, [saved("input", content)], Settings())
            export(database, "csv", Path("own.csv"))
        head, *lines = Path("own.csv").read_bytes().splitlines(keepends=True)
        sheets += [head + b"".join(lines[at : at + 2]) for at in range(0, len(lines), 2)]
    return sheets


def _documents() -> list[bytes]:
    lines = [json.loads(line) for content in files(EXPORTS) for line in content.splitlines()]
    return [json.dumps(line["run"]).encode() for line in lines if line["type"] == "run"]


def _posted(content: bytes) -> None:
    try:
        run = parse_result(content)
    except ValueError as error:
        raise InputError(error) from error
    render_comment(run, max_chars=MAX_COMMENT_CHARS)


class BranchInMemory(Branch):
    """Stands in for git, which is not under test and would take most of the time."""

    def __init__(self, contents: dict[str, bytes]) -> None:
        self.name, self.contents = "in memory", contents

    def fetch(self) -> str | None:
        return "0" * 40 if self.contents else None

    def files(self, commit: str | None) -> dict[str, str]:
        return {path: path for path in self.contents}

    def read(self, blobs: Iterable[str], limit: int) -> Generator[bytes, None, None]:
        yield from (self.contents[blob] for blob in blobs)

    def append(self, parent: str | None, files: Any, message: str) -> None:
        self.contents |= files

    def contains(self, commit: str) -> bool:
        return True


@cache
def _released_branch() -> dict[str, bytes]:
    bundle = ROOT / "tests/app/branch/format-1.bundle"
    subprocess.run(["git", "clone", "--quiet", "--branch=fusewatch-history", bundle, "clone"], check=True)
    shutil.rmtree("clone/.git")
    paths = sorted(path for path in Path("clone").rglob("*") if path.is_file())
    return {str(path.relative_to("clone")): path.read_bytes() for path in paths}


def _branch_files() -> list[bytes]:
    """Each is a file's path in a line, and then its text."""
    return [
        path.encode() + b"\n" + (lzma.decompress(content) if path.endswith(".xz") else content)
        for path, content in _released_branch().items()
        if ".json" in path
    ]


def _pull(branch: Branch) -> None:
    with empty_database() as database:
        sync.pull(database, sync.fetch(branch))
        show(database)


def _branch_file(content: bytes) -> None:
    first, _, text = content.partition(b"\n")
    path = first.decode(errors="replace")
    packed = lzma.compress(text, preset=0) if path.endswith(".xz") else text
    # A run stands alone, and the other files need the runs.
    others = layout.first_files() if path.startswith("runs/") else _released_branch()
    _pull(BranchInMemory(others | {path: packed}))


def _packs() -> list[bytes]:
    with empty_database() as database:
        sync.pull(database, sync.fetch(BranchInMemory(_released_branch())))
        export(database, "jsonl", Path("pack"))
    header, *lines, _ = Path("pack").read_bytes().splitlines(keepends=True)
    end = b'{"type": "end", "runs": 1, "alerts": 0}\n'
    single = [header + line + end for line in lines if line.startswith(b'{"type":"run"')]
    return [Path("pack").read_bytes(), *single[-3:]]


def _pack(content: bytes) -> None:
    push_pack(saved("pack", content), branch := BranchInMemory({}))
    try:
        _pull(branch)
    except InputError as error:
        raise AssertionError("It was pushed, and cannot be pulled.") from error


def _archives(**arrays: Any) -> list[bytes]:
    np.savez(plain := io.BytesIO(), **arrays)
    np.savez_compressed(compressed := io.BytesIO(), **arrays)
    return [plain.getvalue(), compressed.getvalue()]


def _messages() -> list[bytes]:
    tensors = (
        onnx.numpy_helper.from_array(TENSOR, "x"),
        onnx.helper.make_tensor("x", onnx.TensorProto.FLOAT16, [2, 3], TENSOR.ravel()),
        onnx.helper.make_tensor("s", onnx.TensorProto.STRING, [2], [b"a", b"bc"]),
    )
    return [tensor.SerializeToString() for tensor in tensors]


def _test_data_set(content: bytes) -> None:
    saved("set/output_0.pb", content)
    read_stored(Feeding(inputs=str(saved("set/input_0.pb", content).parent)), GRAPH)


def _outputs(content: bytes) -> None:
    """Gives them as the new side's, and as the reference."""
    given: Any = str(saved("outputs.npz", content))
    if content.startswith(b"{"):
        try:
            given = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise InputError(error) from error
    sound = {"y": TENSOR.tolist(), "t": [1, 2]}
    for old, new in ((sound, given), (given, given), (given, sound)):
        outputs = Outputs(BenchmarkSettings(name="b", command="true"), Path("reference"))
        try:
            outputs.add("old", old, Path(), 0)
            outputs.add("new", new, Path(), 0)
        except OutputsError as error:
            raise InputError(error) from error
        outputs.judge()


def _models(suffix: str) -> list[bytes]:
    found = []
    for text in files("runner/zoo/zoos/patterns/[mps]*.onnxtxt"):
        found.append(onnx.parser.parse_model(text.decode()).SerializeToString())
        if suffix == ".ort":
            os.environ["ORT_DISABLE_TELEMETRY"] = "1"
            import onnxruntime

            onnxruntime.set_default_logger_severity(4)
            options = onnxruntime.SessionOptions()
            options.optimized_model_filepath = "sample.ort"
            onnxruntime.InferenceSession(found.pop(), options)
            found.append(Path("sample.ort").read_bytes())
    return found


def _model(suffix: str, content: bytes) -> None:
    path = saved(f"model{suffix}", content)
    digest_of(path, inspect_model(path))


READERS = {
    "onnx-model": Reader(partial(_models, ".onnx"), partial(_model, ".onnx")),
    "ort-model": Reader(partial(_models, ".ort"), partial(_model, ".ort")),
    "google-benchmark": tool("[gi]*.json"),
    "pytest-benchmark": tool("pytest.json"),
    "migraphx-driver": tool("migraphx.txt"),
    "trtexec": tool("trtexec.txt"),
    "perf-test": tool("perf_test.txt"),
    "custom-json": tool("custom.json"),
    "data-js": Reader(_data_js, imported),
    "asv": Reader(_asv, imported),
    "history-csv": Reader(_history_csv, partial(imported, settings=Settings())),
    "own-csv": Reader(_own_csv, imported),
    "json-lines": Reader(partial(files, EXPORTS), imported),
    "document": Reader(_documents, imported),
    "posted-document": Reader(_documents, _posted),
    "bot-comment": Reader(partial(files, "tests/app/transfer/fixtures/*-*"), imported),
    "pack": Reader(_packs, _pack),
    "branch-file": Reader(_branch_files, _branch_file),
    "config": Reader(
        partial(files, "examples/**/fusewatch.toml", "runner/zoo/zoos/[qt]*.toml"),
        partial(parse_config, origin="fusewatch.toml"),
    ),
    "stored-npz": Reader(
        partial(_archives, x=TENSOR, s=np.array([b"a", b"bc"])),
        lambda content: read_stored(Feeding(inputs=str(saved("inputs.npz", content))), GRAPH),
    ),
    "test-data-set": Reader(_messages, _test_data_set),
    "benchmark-outputs": Reader(
        lambda: [
            *_archives(y=TENSOR, t=np.array([1, 2])),
            b'{"y": [[0, 1, 2.5], [3, 4, null]], "t": [1, 2]}',
        ],
        _outputs,
    ),
}
