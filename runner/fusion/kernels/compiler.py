"""Compiles kernels for this machine, and caches the libraries."""

import hashlib
import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from fusewatch.db.errors import JobError
from fusewatch.runner.cache import DAY_S, Recipe, open_cached, remove_unused

# No fast-math, and no contraction of a product and a sum, so each op rounds as it does alone. The two -fno-
# flags change no value: they only let the compiler evaluate both arms of a choice.
FLAGS = (
    *("-std=gnu11", "-O2", "-fpeel-loops", "-fopenmp-simd", "-fwrapv"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
    *("-shared", "-fPIC", "-fvisibility=hidden"),
)
# The x86 instruction sets that kernels use, best first. A short list, unlike -march=native, is one that the
# library can check when it is loaded.
LEVELS = (("avx2", "fma", "avx512f", "avx512vl", "avx512bw", "avx512dq"), ("avx2", "fma"), ("sse4.1",), ())
KEEP_FOR_S = 30 * DAY_S


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    # Its predefined macros for this CPU, which tell both its version and the CPU.
    identity: str
    features: tuple[str, ...]

    def flags(self) -> list[str]:
        checks = "".join(f'REQUIRE("{feature}")' for feature in self.features)
        # Compilers avoid the widest vectors for the sake of the code around a loop. Here all is loops.
        widest = ["-mprefer-vector-width=512"] if "avx512f" in self.features else []
        return [
            *FLAGS,
            *(f"-m{feature}" for feature in self.features),
            *widest,
            f"-DREQUIRED_FEATURES={checks}",
        ]


def find_compiler() -> Compiler:
    command = tuple(shlex.split(os.environ.get("CC") or "cc"))
    macros = _run([*command, "-march=native", "-dM", "-E", "-x", "c", os.devnull])
    present = (
        level for level in LEVELS if all(f"__{each.upper().replace('.', '_')}__ " in macros for each in level)
    )
    return Compiler(command, macros, next(present))


def build_library(source: str, compiler: Compiler) -> Path:
    def fill(folder: Path) -> None:
        remove_unused("kernels", KEEP_FOR_S)
        code, built = folder / "kernels.c", folder / "kernels.so"
        code.write_text(source, encoding="utf-8")
        _run([*compiler.command, *compiler.flags(), str(code), "-o", str(built), "-lm"])
        code.unlink()
        built.rename(folder / _name_by_contents(built))

    identity = repr((source, compiler, compiler.flags()))
    name = f"kernels {hashlib.sha256(identity.encode()).hexdigest()[:8]}"
    with open_cached(Recipe(name, "kernels", identity, fill, _sound_library, category="kernels")) as library:
        return library


def _sound_library(folder: Path) -> Path:
    """Every byte is checked, since loading a damaged library would crash the worker."""
    for library in folder.glob("*.so"):
        if library.name == _name_by_contents(library):
            return library
    raise JobError(f"The library in {folder} is damaged.")


def _name_by_contents(library: Path) -> str:
    return f"{hashlib.sha256(library.read_bytes()).hexdigest()[:16]}.so"


def _run(command: list[str]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise JobError(
            f"Fusewatch's own fusion needs a C compiler, and {command[0]} cannot be run ({error.strerror}). "
            "Install gcc or clang, as with `apt install gcc libc6-dev`, or name one in the variable CC."
        ) from error
    if done.returncode:
        raise JobError(f"{command[0]} could not compile the kernels:\n{done.stderr[-2000:]}")
    return done.stdout
