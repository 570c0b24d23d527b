"""The text of a first fusewatch.toml."""

import json
from collections import Counter
from pathlib import Path

from fusewatch.app.scaffold.files import read_template
from fusewatch.db.errors import InputError
from fusewatch.runner.builds.git import ask_git
from fusewatch.runner.config.fields import MAX_NAME_CHARS
from fusewatch.runner.config.loading import validate_config
from fusewatch.runner.zoo.sources import MODEL_SUFFIXES

# A compiler's repository can track thousands as test data, and every pull request would wait for them.
MAX_LISTED_MODELS = 20


def repository_models(root: Path) -> list[Path]:
    """Those that git tracks or, as in a new repository, would add. Those nearest the root come first."""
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
    """Exporters call every file model.onnx, so a stem that is shared gets its folders."""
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
    """JSON's strings of printable characters are TOML's too."""
    return json.dumps(text, ensure_ascii=False)
