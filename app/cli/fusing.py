"""`fusewatch fuse`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fusewatch.app.cli import options
from fusewatch.db.errors import InputError

Model = Annotated[
    str, Argument(metavar="MODEL", help="A .onnx or .onnxtxt file, hf:OWNER/REPO/FILE, or a case's name.")
]
Folder = Annotated[Path, Option("-o", "--output", metavar="DIR", help="Where to write.")]
Dims = Annotated[
    list[str] | None, Option("--dim", metavar="NAME=SIZE", help="Pin a symbolic dimension. Repeatable.")
]
Disabled = Annotated[str | None, Option("--disable", metavar="PASS,...", help="Passes to leave out.")]
Verbose = Annotated[bool, Option("-v", "--verbose", help="List each change and refusal.")]


def fuse(
    model: Model,
    folder: Folder,
    dim: Dims = None,
    disable: Disabled = None,
    verbose: Verbose = False,
    config: options.ConfigFile = None,
) -> None:
    """Apply Fusewatch's own fusions, and write the model and its kernels for plain onnxruntime."""
    from fusewatch.app.tables.fused import describe_fused
    from fusewatch.app.tables.output import print_text
    from fusewatch.runner import fusion
    from fusewatch.runner.prepare.client import Preparer
    from fusewatch.runner.processes.child import ChildError
    from fusewatch.runner.processes.folders import scratch_folder
    from fusewatch.runner.zoo.cases import require_files
    from fusewatch.runner.zoo.selection import Selection

    dims, disabled = dict(map(_pinned, dim or ())), options.split_names(disable) or ()
    case = Selection([model], config_file=config).cases()[0]
    require_files([case])
    with scratch_folder() as scratch:
        try:
            with Preparer() as preparer:
                path = preparer.fetch(case, scratch)
        except ChildError as error:
            raise InputError(f"{case.name} cannot be read: {error}") from error
        name = re.sub(r"[/\\]", "-", case.model_name)
        fused = fusion.fuse(path, folder, name=name, dims=dims, disabled_passes=disabled)
    print_text(describe_fused(fused, verbose))


def _pinned(text: str) -> tuple[str, int]:
    if not (found := re.fullmatch(r"\s*(.+?)\s*=\s*(\d{1,12})\s*", text)):
        raise InputError(f"--dim takes NAME=SIZE, such as batch=1, not {text!r}.")
    return found[1], int(found[2])
