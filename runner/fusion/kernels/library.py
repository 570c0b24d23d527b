"""Writes a C file of kernels, compiles it for this CPU or for any, and caches the library.

Nothing of a model reaches the file but numbers. In a statement, array N is `rowN` and step N is `vN`.
"""

import hashlib
import os
import shlex
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from fusewatch.db.errors import JobError
from fusewatch.runner.cache import DAY_S, Recipe, open_cached, remove_unused
from fusewatch.runner.fusion.regions import C_TYPES, Step

# In the order in which they build on each other.
_HEADERS = ("runtime.h", "scalar.h", "pointwise.h", "tile.h", "product.h", "attention.h", "equal_sizes.h")
_NAME = "@"

# No fast-math, and no contraction of a product and a sum, so each op rounds as it does alone. The two -fno-
# flags change no value: they only let the compiler evaluate both arms of a choice.
FLAGS = (
    *("-std=gnu11", "-O2", "-fpeel-loops", "-fopenmp-simd", "-fwrapv"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
    *("-fPIC", "-fvisibility=hidden"),
)
# The forms of the kernels, best first, with the instruction sets of each. c/entry.h chooses among them.
FORMS = {
    "avx512": ("avx2", "fma", "avx512f", "avx512vl", "avx512bw", "avx512dq"),
    "avx2": ("avx2", "fma"),
    "portable": (),
}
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
        listed = "".join(f"&{name}, " for name in self._kernels)
        table = f"static Kernel *const all[] = {{{listed}NULL}};"
        ending = f"static Kernel *const *kernels(void) {{ {table} return all; }}"
        return "\n\n".join([*map(_header, _HEADERS), *self._definitions.values(), f"{ending}\n"])


def _header(name: str) -> str:
    return (Path(__file__).with_name("c") / name).read_text(encoding="utf-8")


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
    # The names of those that it compiles, best first.
    forms: tuple[str, ...]

    def for_this_cpu(self) -> "Compiler":
        """Returns one that compiles only the form that c/entry.h would choose here."""
        forms, most = [*FORMS], os.environ.get("FUSEWATCH_FORM", "")
        allowed = forms[forms.index(most) if most in forms else 0 :]
        usable = (
            form for form in allowed if all(f"__{each.upper()}__ " in self.identity for each in FORMS[form])
        )
        return replace(self, forms=(next(usable),))

    def flags(self, form: str | None) -> list[str]:
        # A distribution's compiler may assume more than the first x86-64 had.
        baseline = ["-march=x86-64"] * ("__x86_64__ " in self.identity)
        # Compilers avoid the widest vectors for the sake of the code around a loop. Here all is loops.
        widest = ["-mprefer-vector-width=512"] * (form == "avx512")
        own = [f"-DREGISTER=register_{form}", *(f"-m{feature}" for feature in FORMS[form])] if form else []
        return [*FLAGS, *baseline, *own, *widest]


def find_compiler(for_any_cpu: bool = False) -> Compiler:
    """By default it compiles only the form that this CPU would choose, which takes a third of the time."""
    command = tuple(shlex.split(os.environ.get("CC") or "cc"))
    macros = _run([*command, "-march=native", "-dM", "-E", "-x", "c", os.devnull])
    compiler = Compiler(command, macros, tuple(FORMS))
    return compiler if for_any_cpu and "__x86_64__ " in macros else compiler.for_this_cpu()


def compile_library(source: str, compiler: Compiler, folder: Path) -> Path:
    """Compiles the kernels in `folder`, and notes there how long that took."""
    code, entry, built = (folder / name for name in ("kernels.c", "entry.c", "kernels.so"))
    objects = [folder / f"{form}.o" for form in compiler.forms]
    code.write_text(source, encoding="utf-8")
    entry.write_text(_header("entry.h"), encoding="utf-8")
    start = time.perf_counter()
    commands = [
        [*compiler.command, *compiler.flags(each.stem), "-c", str(code), "-o", str(each)] for each in objects
    ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(_run, commands))
    _run(
        [
            *compiler.command,
            *compiler.flags(None),
            "-shared",
            *map(str, (entry, *objects)),
            "-o",
            str(built),
            "-lm",
        ]
    )
    (folder / _SECONDS).write_text(f"{time.perf_counter() - start:.3f}")
    for file in (code, entry, *objects):
        file.unlink()
    return built.rename(folder / _name_by_contents(built))


def compile_seconds(library: Path) -> float:
    """Returns how long the library took to compile, which the cache spares only those who have it."""
    return float(library.with_name(_SECONDS).read_text())


def build_library(source: str, compiler: Compiler) -> Path:
    def fill(folder: Path) -> None:
        remove_unused("kernels", KEEP_FOR_S)
        compile_library(source, compiler, folder)

    identity = repr((source, _header("entry.h"), compiler, [*map(compiler.flags, compiler.forms)]))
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
