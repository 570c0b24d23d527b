"""A first fusewatch.toml, from the repository's Python projects and models."""

import json
import re
import shlex
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fusewatch.app.scaffold.files import read_template
from fusewatch.db.errors import InputError
from fusewatch.runner.builds.git import ask_git
from fusewatch.runner.config.fields import MAX_NAME_CHARS
from fusewatch.runner.config.loading import validate_config
from fusewatch.runner.worker.shipped import TRANSFORMS
from fusewatch.runner.zoo.cases import MODEL_SUFFIXES

_USUAL_FOLDERS = (".", "python", "py", "bindings/python", "src/python", "api/python", "python-package", "src")
_NOT_THE_PRODUCT = re.compile(
    r"[._].*|tests?|testing|examples?|samples?|demos?|docs?|benchmarks?|scripts|tools|utils|ci|build"
    r"|(third|3rd)[-_]?party|extern(al)?s?|vendor(ed)?|deps|node_modules",
    re.IGNORECASE,
)
_MAX_DEPTH = 2
# Its setup.py only packs what build.sh has compiled.
_ONNX_RUNTIME_SETUP = (
    "uv pip install cmake numpy packaging setuptools wheel"
    " && ./build.sh --config Release --build_dir build --build_wheel --parallel --skip_tests"
    " --skip_submodule_sync --allow_running_as_root"
    " && uv pip install build/Release/dist/*.whl"
)

# A compiler's repository can track thousands as test data, and every pull request would wait for them.
MAX_LISTED_MODELS = 20


@dataclass(frozen=True)
class Project:
    root: Path
    # From the root.
    folder: Path
    pyproject: dict[str, Any]

    @property
    def name(self) -> str:
        name = _at(self.pyproject, "project", "name") or _at(self.pyproject, "tool", "poetry", "name")
        return name if isinstance(name, str) else (self.root / self.folder).name

    @property
    def is_onnx_runtime(self) -> bool:
        """Whether the project is ONNX Runtime itself, which the built-in variants run."""
        return any(self._has(f"{parent}/onnxruntime/__init__.py") for parent in (".", "src"))

    @property
    def has_own_build_script(self) -> bool:
        return self.is_onnx_runtime and self._has("build.sh") and self._has("tools/ci_build/build.py")

    def install_arguments(self) -> list[str]:
        place = "." if self.folder == Path() else f"./{self.folder.as_posix()}"
        if _at(self.pyproject, "tool", "uv", "package") is False:
            # It is imported from the checkout, and only what it needs is installed.
            return ["-r", f"{place}/pyproject.toml"]
        has_extra = _at(self.pyproject, "project", "optional-dependencies", "onnx") is not None
        arguments = [f"{place}[onnx]" if has_extra else place]
        if self._has("requirements.txt") and not _at(self.pyproject, "project", "dependencies"):
            arguments += ["-r", (self.folder / "requirements.txt").as_posix()]
        return arguments

    def _has(self, name: str) -> bool:
        return (self.root / self.folder / name).is_file()


def find_projects(root: Path) -> list[Project]:
    """Finds the Python project in a usual place, or else all those that lie nearest the root."""
    for folder in _USUAL_FOLDERS:
        if project := _project_in(root, Path(folder)):
            return [project]
    listing = ask_git("ls-files", "-z", "--", "*/pyproject.toml", "*/setup.py", folder=root) or ""
    folders = sorted({Path(name).parent for name in listing.split("\0") if name and name.isprintable()})
    for depth in range(1, _MAX_DEPTH + 1):
        near = [folder for folder in folders if len(folder.parts) == depth]
        own = [folder for folder in near if not any(map(_NOT_THE_PRODUCT.fullmatch, folder.parts))]
        if projects := [project for folder in own if (project := _project_in(root, folder))]:
            return projects
    return []


def setup_command(root: Path, projects: list[Project], transform: str | None) -> str | None:
    """Installs the projects and what the transform needs. Every build gets a runtime and NumPy anyway."""
    if any(project.has_own_build_script and project.folder == Path() for project in projects):
        return _ONNX_RUNTIME_SETUP
    arguments = [argument for project in projects for argument in project.install_arguments()]
    if transform and not projects:
        if (root / "requirements.txt").is_file():
            arguments = ["-r", "requirements.txt"]
        elif (root / "pyproject.toml").is_file():
            arguments = ["."]
    # The transforms that come with Fusewatch are named after their packages.
    tools = TRANSFORMS.keys() & set((transform or "").split())
    arguments += sorted(tools - {project.name.lower() for project in projects})
    return f"uv pip install {shlex.join(arguments)}" if arguments else None


def _project_in(root: Path, folder: Path) -> Project | None:
    try:
        pyproject = tomllib.loads((root / folder / "pyproject.toml").read_text(encoding="utf-8"))
    except (OSError, ValueError):
        pyproject = {}
    # Many a pyproject.toml only configures linters.
    is_declared = pyproject.keys() & {"project", "build-system"} or _at(pyproject, "tool", "poetry")
    # In a package, setup.py is just a module.
    has_script = (root / folder / "setup.py").is_file() and (
        folder == Path() or not (root / folder / "__init__.py").exists()
    )
    return Project(root, folder, pyproject) if is_declared or has_script else None


def _at(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def repository_models(root: Path) -> list[Path]:
    """Lists the models that git tracks or, as in a new repository, would add, nearest the root first."""
    # An environment that nobody has ignored yet holds the sample models of its packages.
    return _models(root) or _models(root, "--others", "--exclude-standard", "--exclude=site-packages")


def _models(root: Path, *which: str) -> list[Path]:
    names = (ask_git("ls-files", "-z", *which, folder=root) or "").split("\0")
    # A configuration reads a backslash as a slash.
    paths = {Path(name) for name in names if name.isprintable() and "\\" not in name}
    models = [path for path in paths if path.suffix.lower() in MODEL_SUFFIXES and (root / path).is_file()]
    return sorted(models, key=lambda path: (len(path.parts), path))


def check_transform(transform: str) -> None:
    if not transform.isprintable():
        raise InputError("--transform holds a line break or another character that cannot be printed.")
    validate_config({"variant": {"ours": {"transform": transform}}}, "--transform")


def configuration_text(models: list[Path], transform: str | None = None, setup: str | None = None) -> str:
    text = read_template("fusewatch.toml")
    if transform:
        text = _switched_on(text, "variants", "[variant.ours]", transform=transform)
    if setup:
        text = _switched_on(text, "[build]", setup=setup)
    for path, name in zip(models, _distinct_names(models), strict=True):
        # Without the dot, a path could read as `hf:…` or `~user`.
        text += f"\n[[model]]\nsource = {_quoted(f'./{path.as_posix()}')}\n"
        if name != path.stem:
            text += f"name = {_quoted(name)}\n"
    return text


def _switched_on(text: str, *starts: str, **values: str) -> str:
    """Takes the `#` from the lines that start so, and from those of the keys, which get the values."""
    lines = text.splitlines()
    for number, line in enumerate(lines):
        key = line.removeprefix("# ").partition(" = ")[0]
        if key in values:
            lines[number] = f"{key} = {_quoted(values[key])}"
        elif key in starts:
            lines[number] = line.removeprefix("# ")
    return "\n".join(lines) + "\n"


def _distinct_names(models: list[Path]) -> list[str]:
    """Names each model by its stem, and by its folders too where stems clash, as with model.onnx."""
    stems = Counter(path.stem for path in models)
    names: list[str] = []
    for path in models:
        wanted = path.stem if stems[path.stem] == 1 else "-".join(path.with_suffix("").parts)
        name, number = wanted[-MAX_NAME_CHARS:], 1
        while name in names:
            number += 1
            name = f"{wanted}-{number}"[-MAX_NAME_CHARS:]
        names.append(name)
    return names


def _quoted(text: str) -> str:
    """Quotes printable text for TOML, which reads JSON's strings."""
    return json.dumps(text, ensure_ascii=False)
