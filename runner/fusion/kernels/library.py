"""Writes a C file of kernels, compiles it for this machine, and caches the library.

Nothing of a model reaches the file but numbers. In a statement, array N is `rowN` and step N is `vN`.
"""

import hashlib
import os
import shlex
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from fusewatch.db.errors import JobError
from fusewatch.runner.cache import DAY_S, Recipe, open_cached, remove_unused
from fusewatch.runner.fusion.regions import C_TYPES, Step

# In the order in which they build on each other.
_HEADERS = ("runtime.h", "scalar.h", "pointwise.h", "tile.h", "product.h")
_NAME = "@"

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
_SECONDS = "seconds"


class Source:
    """A C file. Each definition is named after its text, so that equal layers are compiled once."""

    def __init__(self) -> None:
        self._definitions: dict[str, str] = {}
        self._kernels: dict[str, None] = {}

    def define(self, kind: str, text: str) -> str:
        """Adds a definition and returns its name, for which `text` has @."""
        name = f"{kind}_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        self._definitions[name] = text.replace(_NAME, name)
        return name

    def add_kernel(
        self, op_type: str, run: str, plan: str, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]
    ) -> str:
        """Returns the domain in which a node finds the kernel."""
        types = c_array("int", (int(value.dtype or 0) for value in (*inputs, *outputs)))
        fields = (
            f'"fusewatch.@", "{op_type}", {len(inputs)}, {len(outputs)}, {types}, {run}, &{plan}, CUSTOM_OP'
        )
        name = self.define("kernel", f"static Kernel @ = {{{fields}}};")
        self._kernels[name] = None
        return f"fusewatch.{name}"

    def text(self) -> str:
        headers = [(Path(__file__).with_name("c") / name).read_text(encoding="utf-8") for name in _HEADERS]
        listed = "".join(f"&{name}, " for name in self._kernels)
        return "\n\n".join(
            [*headers, *self._definitions.values(), f"Kernel *const kernels[] = {{{listed}NULL}};\n"]
        )


def c_array(element: str, items: Iterable[object]) -> str:
    return f"(const {element}[]){{{', '.join(map(str, items))}}}"


def element_type(dtype: ir.DataType | None) -> str:
    assert dtype is not None
    # A compiler will not vectorise loads of _Bool.
    return "uint8_t" if dtype == ir.DataType.BOOL else C_TYPES[dtype]


def statement(number: int, steps: Sequence[Step], index: str = "i") -> str:
    step = steps[number]
    arguments = [f"v{each}" for each in step.arguments]
    value = step.expression.format(*arguments) if step.operand is None else f"row{step.operand}[{index}]"
    return f"const {C_TYPES[step.dtype]} v{number} = {value};"


def vector_loop(statements: Sequence[str], steps: Sequence[Step], sums: str = "") -> list[str]:
    """Writes a SIMD loop over `count` elements. `sums` names the variable that it adds to, if any."""
    clauses = " reduction(|: far)" * _has_sines(steps) + f" reduction(+: {sums})" * bool(sums)
    return [
        f"#pragma omp simd{clauses}",
        "for (int64_t i = 0; i < count; i++) {",
        *(f"    {line}" for line in statements),
        "}",
    ]


def define_loops(
    parameters: Mapping[str, str], lines: Sequence[str], steps: Sequence[Step], source: Source
) -> str:
    """Defines a function that runs the lines, and again with libm's sines if an angle was too large."""
    declared, passed = ", ".join(f"{kind} {name}" for name, kind in parameters.items()), ", ".join(parameters)
    calls = f"if (@_once({passed}, 0)) @_once({passed}, 1)" if _has_sines(steps) else f"@_once({passed}, 0)"
    text = [
        f"INLINE int @_once({declared}, const int exact) {{",
        *(f"    {line}" for line in ("int far = 0;", *lines, "return far;")),
        "}",
        f"static void @({declared}) {{ {calls}; }}",
    ]
    return source.define("loops", "\n".join(text))


def _has_sines(steps: Sequence[Step]) -> bool:
    return any(step.op in ("Sin", "Cos") for step in steps)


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


def compile_library(source: str, compiler: Compiler, folder: Path) -> Path:
    """Compiles the kernels in `folder`, and notes there how long that took."""
    code, built = folder / "kernels.c", folder / "kernels.so"
    code.write_text(source, encoding="utf-8")
    start = time.perf_counter()
    _run([*compiler.command, *compiler.flags(), str(code), "-o", str(built), "-lm"])
    (folder / _SECONDS).write_text(f"{time.perf_counter() - start:.3f}")
    code.unlink()
    return built.rename(folder / _name_by_contents(built))


def compile_seconds(library: Path) -> float:
    """Returns how long the library took to compile, which the cache spares only those who have it."""
    return float(library.with_name(_SECONDS).read_text())


def build_library(source: str, compiler: Compiler) -> Path:
    def fill(folder: Path) -> None:
        remove_unused("kernels", KEEP_FOR_S)
        compile_library(source, compiler, folder)

    identity = repr((source, compiler, compiler.flags()))
    name = f"kernels {hashlib.sha256(identity.encode()).hexdigest()[:8]}"
    with open_cached(Recipe(name, "kernels", identity, fill, _sound_library, category="kernels")) as library:
        return library


def _sound_library(folder: Path) -> Path:
    """Finds the library and checks every byte, since loading a damaged one would crash the worker."""
    for library in folder.glob("*.so"):
        if library.name == _name_by_contents(library) and library.with_name(_SECONDS).is_file():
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
