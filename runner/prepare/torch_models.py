"""Prepares a PyTorch model: writes its recipe, and has the side's own build make the model and its inputs."""

import ast
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fusewatch.db.document.comparison import TIMED
from fusewatch.runner.prepare.prepared import Check, Outline, Prepared
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.worker.tensors import Tensors, digest_of_tensors, load_tensors, save_tensors
from fusewatch.runner.zoo.cases import Case, TorchFile, TorchHub, TorchSource
from fusewatch.runner.zoo.fetching import download_weights

RECIPE = "recipe.json"
DEFAULT_SEQUENCE = 128

# Takes a recipe and the files for its example inputs, one for each seed, and returns what the build found.
Examine = Callable[[Path, list[Path]], dict[str, Any]]


def outline_of(source: TorchSource) -> Outline:
    """The free dimensions of a function are its parameters with a whole number as their default."""
    if isinstance(source, TorchFile):
        sizes = _whole_defaults(source)
    else:
        sizes = {"batch": 1} | (_text_sizes(download_weights(source)) if source.library == "hf" else {})
    return Outline(sizes=sizes, batch_dims=["batch"] * ("batch" in sizes))


def prepare_torch(case: Case, examine: Examine, folder: Path, other_side: Prepared | None) -> Prepared:
    """Uses the other side's inputs if they have the same names, shapes and types."""
    source, path = case.source, folder / RECIPE
    assert isinstance(source, TorchSource)
    sizes = case.settings.dims | ({"batch": case.batch} if case.batch else {})
    recipe: dict[str, Any] = {"seed": case.settings.seed, "sizes": sizes}
    if isinstance(source, TorchHub):
        weights, known = download_weights(source), outline_of(source).sizes
        if unknown := sizes.keys() - known:
            raise ChildError("error", "examine", f"it has no dimension {min(unknown)!r}", "")
        recipe |= {"library": source.library, "name": source.name, "folder": weights, "sizes": known | sizes}
        # The cache names a snapshot after its commit.
        identity = [source.library, source.repository, weights and weights.name]
    else:
        recipe |= {"file": source.path.absolute(), "function": source.function}
        identity = [source.function]
    path.write_text(json.dumps(recipe, default=str))
    drawn = [folder / "example.npz", folder / "other-example.npz"]
    facts = examine(path, drawn)
    example = load_tensors(drawn[0])
    if other_side and _fits(load_tensors(other_side.inputs), example):
        checks = other_side.checks
    else:
        checks = _write_checks(example, load_tensors(drawn[1]), folder)
    path.write_text(
        json.dumps(recipe | {"inputs": checks[0].inputs, "weights": facts["weights"]}, default=str)
    )
    shapes = {name: list(tensor.shape) for name, tensor in example.items()}
    leading = next((shape[0] for shape in shapes.values() if shape), 1)
    return Prepared(
        source=path,
        inputs=checks[0].inputs,
        checks=checks,
        stored_outputs=None,
        digest=hashlib.sha256(repr([*identity, facts["code"]]).encode()).hexdigest(),
        weights=facts["weights"],
        made_by=facts["runtime"],
        files_used=facts["files_used"],
        size_mb=facts["size_mb"],
        precision=case.settings.precision or facts["precision"],
        graph_precision=facts["precision"],
        fine_outputs=[],
        coarse_weights=facts["coarse_weights"],
        draws_at_random=facts["draws_at_random"],
        scatters=False,
        batch=sizes.get("batch") or outline_of(source).sizes.get("batch") or leading or 1,
        shapes=shapes,
        free_dims=[],
        generated_inputs=[],
        notes=[],
    )


def nudge_recipe(recipe: Path, nudged: Path, rounding: float, boost: float, seed: int) -> None:
    """Writes a recipe by which the build nudges the weights once it has made them."""
    nudge = {"rounding": rounding, "boost": boost, "seed": seed}
    nudged.write_text(json.dumps(json.loads(recipe.read_text()) | {"nudge": nudge}))


def _write_checks(example: Tensors, other: Tensors, folder: Path) -> list[Check]:
    """Keeps to values that the model's owner would accept, since nothing tells what its inputs mean."""
    drafts = {TIMED: example, "other values": other, "halved values": example | _halved(example)}
    if (mask := example.get("attention_mask")) is not None and mask.ndim == 2 and mask.shape[1] > 1:
        padded = mask.copy()
        padded[:, mask.shape[1] // 2 :] = 0
        drafts["padding on the right"] = example | {"attention_mask": padded}
    checks: list[Check] = []
    for name, tensors in drafts.items():
        digest, inputs = digest_of_tensors(tensors), folder / f"inputs-{len(checks)}.npz"
        if _fits(tensors, example) and digest not in {each.digest for each in checks}:
            save_tensors(inputs, tensors)
            kind = "values" if checks else "timed"
            checks.append(Check(name=name, kind=kind, inputs=inputs, digest=digest, group=name))
    return checks


def _halved(tensors: Tensors) -> Tensors:
    """Leaves out whole numbers, which may be masks, counts or indices."""
    floats = {name: tensor for name, tensor in tensors.items() if tensor.dtype.kind == "f"}
    return {
        name: np.asarray(each / 2, each.dtype)
        for name, each in floats.items()
        if (each != each.round()).any()
    }


def _fits(one: Tensors, other: Tensors) -> bool:
    return one.keys() == other.keys() and all(
        (one[name].shape, one[name].dtype) == (other[name].shape, other[name].dtype) for name in one
    )


def _text_sizes(folder: Path | None) -> dict[str, int]:
    assert folder is not None
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except ValueError as error:
        raise ChildError("error", "examine", f"its config.json is not JSON: {error}", "") from None
    longest = config.get("max_position_embeddings") or DEFAULT_SEQUENCE
    return {"sequence": min(DEFAULT_SEQUENCE, longest)} if "vocab_size" in config else {}


def _whole_defaults(source: TorchFile) -> dict[str, int]:
    try:
        body = ast.parse(source.path.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        # The build says what is wrong, unless its Python is newer than ours and nothing is.
        return {}
    sizes = {}
    for function in body:
        if isinstance(function, ast.FunctionDef) and function.name == source.function:
            given = function.args
            defaults = [
                *reversed([*zip(given.args[::-1], given.defaults[::-1], strict=False)]),
                *zip(given.kwonlyargs, given.kw_defaults, strict=True),
            ]
            sizes = {
                parameter.arg: default.value
                for parameter, default in defaults
                if isinstance(default, ast.Constant) and type(default.value) is int
            }
    return sizes
