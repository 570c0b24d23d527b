"""A case, which is a model at one batch size: where it comes from, on each side, and how to feed it."""

import dataclasses
import itertools
import math
import os.path
import re
import sys
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from fusewatch.db.document import Phase
from fusewatch.db.errors import InputError
from fusewatch.runner.builds.git import is_tracked
from fusewatch.runner.config.fields import suggest
from fusewatch.runner.config.schema import MAX_CASES, BenchmarkSettings, ModelSettings
from fusewatch.runner.models.suffixes import is_ort
from fusewatch.runner.zoo.exports import RECIPES

MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".ort")
_ONNX_KEYS = {"shapes", "ranges", "values", "inputs", "outputs", "dynamic", "convert"}


@dataclass(frozen=True)
class FileSource:
    path: Path

    @property
    def name(self) -> str:
        return self.path.stem

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class HubSource:
    repository: str
    file: str
    revision: str | None

    @property
    def name(self) -> str:
        return f"{self.repository.partition('/')[2]}-{PurePosixPath(self.file).stem}"

    def __str__(self) -> str:
        return f"hf:{self.repository}/{self.file}" + (f"@{self.revision}" if self.revision else "")


@dataclass(frozen=True)
class TorchFile(FileSource):
    # It returns a module and example inputs.
    function: str

    @property
    def name(self) -> str:
        return self.function

    def __str__(self) -> str:
        return f"torch:{self.path}:{self.function}"


@dataclass(frozen=True)
class TorchHub(HubSource):
    library: Literal["hf", "timm"]

    @property
    def name(self) -> str:
        return self.repository.partition("/")[2]

    @property
    def has_weights(self) -> bool:
        """A timm name without a tag, such as resnet18, is only an architecture."""
        return self.library == "hf" or "." in self.name

    def __str__(self) -> str:
        name = self.repository if self.library == "hf" else self.name
        return f"torch:{self.library}:{name}" + (f"@{self.revision}" if self.revision else "")


TorchSource = TorchFile | TorchHub


@dataclass(frozen=True)
class SeededSource:
    name: str

    def __str__(self) -> str:
        return f"seeded:{self.name}"


@dataclass(frozen=True)
class ExportedSource:
    name: str

    def __str__(self) -> str:
        return f"exported:{self.name}"


@dataclass(frozen=True)
class CommandSource:
    settings: BenchmarkSettings
    # Where it runs.
    folder: Path
    # The one result that is wanted, by the name that the command gives it.
    result: str | None = None

    @property
    def name(self) -> str:
        return self.settings.name

    def __str__(self) -> str:
        return self.settings.command


Source = FileSource | HubSource | SeededSource | ExportedSource | CommandSource


def parse_source(text: str, folder: Path) -> Source:
    """Reads a model's `source`. A relative path starts from `folder`."""
    if text.startswith("torch:"):
        return _torch_source(text, folder)
    if text.startswith("hf:"):
        if not (address := re.fullmatch(r"hf:([\w.-]+/[\w.-]+)/([^@]+)(?:@(.+))?", text)):
            raise InputError(f"{text!r} should read hf:OWNER/REPO/FILE or hf:OWNER/REPO/FILE@REVISION.")
        return HubSource(address[1], address[2], address[3])
    if text.startswith(("http://", "https://")):
        raise InputError(f"{text!r} is a URL. Download the file, or name it as hf:OWNER/REPO/FILE.")
    if text.startswith("seeded:"):
        return SeededSource(text.removeprefix("seeded:"))
    if text.startswith("exported:"):
        if (name := text.removeprefix("exported:")) not in RECIPES:
            raise InputError(f"There is no export named {name!r}. {suggest(name, RECIPES)}")
        return ExportedSource(name)
    return FileSource(_typed_path(text, folder))


def _torch_source(text: str, folder: Path) -> TorchSource:
    if found := re.fullmatch(r"torch:hf:([\w.-]+/[\w.-]+)(?:@(.+))?", text):
        return TorchHub(found[1], "config.json", found[2], "hf")
    if found := re.fullmatch(r"torch:timm:([\w.-]+)(?:@(.+))?", text):
        return TorchHub(f"timm/{found[1]}", "config.json", found[2], "timm")
    if found := re.fullmatch(r"torch:(.+\.py):(\w+)", text):
        return TorchFile(_typed_path(found[1], folder), found[2])
    raise InputError(f"{text!r} should read torch:FILE.py:FUNCTION, torch:hf:OWNER/REPO or torch:timm:NAME.")


def _typed_path(text: str, folder: Path) -> Path:
    # Path.expanduser would raise for a name that only looks like a user's.
    return folder / os.path.expanduser(text)  # noqa: PTH111


def _is_ort(source: Source) -> bool:
    if isinstance(source, HubSource):
        return is_ort(PurePosixPath(source.file))
    return isinstance(source, FileSource) and is_ort(source.path)


def names_a_model(text: str) -> bool:
    return text.startswith(("hf:", "seeded:", "exported:", "torch:")) or text.lower().endswith(MODEL_SUFFIXES)


@dataclass(frozen=True)
class Case:
    name: str
    source: Source
    # None leaves it to the model: the leading dimension that its inputs fix, else 1.
    batch: int | None
    settings: ModelSettings
    # The command-line words that select this case again.
    selector: tuple[str, ...]
    # The dimensions that have a case for each of several sizes, and so stand in the name.
    listed_dims: tuple[str, ...] = ()
    phase: Phase | None = None
    # Where the run has several counts of threads, any but the fewest, which keeps the model's own name.
    threads: int | Literal["all"] | None = None

    @property
    def key(self) -> tuple[str, int | None]:
        return self.name, self.batch

    @property
    def is_torch(self) -> bool:
        return isinstance(self.source, TorchSource)

    @property
    def is_ort(self) -> bool:
        return _is_ort(self.source)

    @property
    def model_name(self) -> str:
        return self.name.removesuffix(self.suffix)

    @property
    def suffix(self) -> str:
        """What tells the case from the others of its model, the batch size apart."""
        sizes = ",".join(f"{dim}={self.settings.dims[dim]}" for dim in self.listed_dims)
        threads = f"[threads={self.threads}]" * bool(self.threads)
        return composed(f"[{sizes}]") * bool(sizes) + "-decode" * (self.phase == "decode") + threads

    def with_sizes(self, sizes: Mapping[str, int], listed: Collection[str]) -> "Case":
        """Returns the case at these sizes. Those in `listed` are to stand in its name."""
        settings = self.settings.model_copy(update={"dims": self.settings.dims | dict(sizes)})
        kept = [dim for dim in self.listed_dims if dim not in sizes]
        return self._renamed(settings=settings, listed_dims=(*kept, *listed))

    def in_phase(self, phase: Phase | None) -> "Case":
        return self._renamed(phase=phase)

    def with_threads(self, threads: int | Literal["all"] | None) -> "Case":
        return self._renamed(threads=threads)

    def _renamed(self, **changes: Any) -> "Case":
        changed = dataclasses.replace(self, **changes)
        return dataclasses.replace(changed, name=self.model_name + changed.suffix)

    @property
    def files(self) -> list[Path]:
        stored = [Path(path) for path in (self.settings.inputs, self.settings.outputs) if path]
        return [self.source.path, *stored] if isinstance(self.source, FileSource) else stored


def cases_of(settings: ModelSettings, folder: Path, selector: tuple[str, ...]) -> list[Case]:
    """Makes a case for each batch size and each choice of sizes in `dims`. Paths start from `folder`."""
    source = parse_source(settings.source, folder)
    if isinstance(source, TorchSource) and (
        keys := settings.model_dump(exclude_defaults=True, include=_ONNX_KEYS)
    ):
        raise InputError(
            f"`{min(keys)}` is for ONNX models. A PyTorch model's function makes its inputs and weights."
        )
    if _is_ort(source) and (
        keys := settings.model_dump(exclude_defaults=True, include={"convert", "dynamic"})
    ):
        raise InputError(
            f"`{min(keys)}` rewrites the model, which a .ort file does not allow. Rewrite its .onnx instead."
        )
    stored = {"inputs": settings.inputs, "outputs": settings.outputs}
    settings = settings.model_copy(
        update={key: str(_typed_path(path, folder)) for key, path in stored.items() if path}
    )
    batches: list[int | None] = [*dict.fromkeys(settings.batch)] or [None]
    name = settings.name or "-".join(filter(None, (source.name, settings.convert)))
    dims: Mapping[str, int | list[int]] = settings.dims
    lists = {dim: sizes for dim, sizes in dims.items() if isinstance(sizes, list)}
    cases = [Case(composed(name), source, batch, settings, selector) for batch in batches]
    return at_sizes(cases, lists) if lists else cases


def benchmark_case(settings: BenchmarkSettings, folder: Path) -> Case:
    """Makes the one case that stands for all rows of a benchmark until its command has named them."""
    shared = {key: value for key, value in settings if key in ModelSettings.model_fields}
    as_model = ModelSettings.model_construct(source=settings.command, **shared)
    name = composed(settings.name)
    return Case(name, CommandSource(settings, folder.resolve()), None, as_model, (name,))


def at_sizes(cases: list[Case], lists: Mapping[str, Sequence[int]]) -> list[Case]:
    """Returns each case at every combination of the sizes."""
    choices = {dim: list(dict.fromkeys(sizes)) for dim, sizes in lists.items()}
    if len(cases) * math.prod(map(len, choices.values())) > MAX_CASES:
        raise InputError(f"The sizes of {', '.join(lists)} make more than the limit of {MAX_CASES:,} cases.")
    listed = [dim for dim, sizes in choices.items() if len(sizes) > 1]
    return [
        case.with_sizes(dict(zip(choices, sizes, strict=True)), listed)
        for sizes in itertools.product(*choices.values())
        for case in cases
    ]


def composed(name: str) -> str:
    """Composes accents, which macOS saves as characters of their own that nobody types."""
    return unicodedata.normalize("NFC", name)


def refuse_duplicates(cases: list[Case]) -> None:
    first_named: dict[str, Case] = {}
    keys = set()
    for case in cases:
        first = first_named.setdefault(case.name, case)
        if first.settings != case.settings or case.key in keys:
            raise InputError(
                f"Two models are named {case.name!r}: {first.source} and {case.source}. "
                "Rename one with NAME=MODEL, or with `name` in the configuration."
            )
        keys.add(case.key)


def require_onnx(cases: Iterable[Case | None], command: str, takes_ort: bool = False) -> None:
    for case in filter(None, cases):
        if case.is_torch:
            what = "a PyTorch model. `run` and `compare` show its kernels, their times and its graph breaks."
        elif isinstance(case.source, CommandSource):
            what = "a benchmark, whose command times itself. `run`, `compare` and `bisect` measure it."
        elif case.is_ort and not takes_ort:
            what = "a .ort file, which cannot be rewritten. Name the .onnx file that it was made from."
        else:
            continue
        raise InputError(f"`{command}` works on ONNX graphs, and {case.name} is {what}")


def require_files(cases: list[Case]) -> None:
    for case in cases:
        for path in case.files:
            # Unlike Path's, these do not raise for a name that is too long.
            found = os.path.isfile if case.source == FileSource(path) else os.path.exists
            if not found(path):
                raise InputError(f"{case.name}: there is no file {path}.{_look_alike(path) or _locale(path)}")


def _locale(path: Path) -> str:
    encoding = sys.getfilesystemencoding()
    if encoding == "utf-8" or str(path).isascii():
        return ""
    return f" The locale makes file names {encoding}. If this one is UTF-8, set PYTHONUTF8=1."


def _look_alike(path: Path) -> str:
    """Suggests a file that differs only in capitals or accents, as Windows and macOS would find it."""
    found = Path()
    for part in path.parts:
        names = [part]
        if not os.path.exists(found / part):  # noqa: PTH110
            try:
                siblings = sorted(entry.name for entry in found.iterdir())
            except OSError:
                return ""
            names = [name for name in siblings if composed(name).casefold() == composed(part).casefold()]
        if not names:
            return ""
        found /= names[0]
    return "" if found == path else f" There is {found}, with other capitals or another form of accent."


def rebased(case: Case, home: Path, new_home: Path) -> Case:
    """Points the case's paths inside `home` into `new_home`, whether or not the files are there."""

    def move(path: Path) -> Path:
        return _counterpart(path, home, new_home)

    return _with_paths(case, move, move)


def relocated(case: Case, root: Path | None, checkout: Path | None) -> Case | None:
    """Takes the case's files from `checkout` instead of `root`. Returns None if the model is not there.

    Files outside `root` stay where they are, and so do those that git does not track, such as downloads.
    """

    def model(path: Path) -> Path:
        # The cache, and so the checkout, may itself lie inside the repository.
        if root is None or checkout is None or path.is_relative_to(checkout):
            return path
        moved = _counterpart(path, root, checkout)
        return path if not moved.exists() and path.exists() and not is_tracked(path) else moved

    def data(path: Path) -> Path:
        # Data that came with a later commit still feeds and judges an earlier one.
        return model(path) if model(path).exists() else path

    case = _with_paths(case, model, data)
    if isinstance(case.source, CommandSource):
        return case if case.source.folder.is_dir() else None
    return None if isinstance(case.source, FileSource) and not case.source.path.exists() else case


def _counterpart(path: Path, home: Path, new_home: Path) -> Path:
    # The file itself may be a link that the repository tracks.
    absolute = path.parent.resolve() / path.name
    return new_home / absolute.relative_to(home) if absolute.is_relative_to(home) else path


def _with_paths(case: Case, model: Callable[[Path], Path], data: Callable[[Path], Path]) -> Case:
    source = case.source
    if isinstance(source, FileSource):
        source = dataclasses.replace(source, path=model(source.path))
    if isinstance(source, CommandSource):
        source = dataclasses.replace(source, folder=model(source.folder))
    stored = {
        key: str(data(Path(path))) for key in ("inputs", "outputs") if (path := getattr(case.settings, key))
    }
    return dataclasses.replace(case, source=source, settings=case.settings.model_copy(update=stored))
