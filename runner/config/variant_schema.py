"""The keys of a [variant.NAME] table."""

import re
import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import JsonValue, field_validator, model_validator

from fusewatch.runner.config.fields import (
    AnyCase,
    Conversion,
    OneOrMany,
    PathText,
    RuntimeSettings,
    Table,
    with_slashes,
)
from fusewatch.runner.config.suggest import suggest
from fusewatch.runner.worker.shipped import BACKENDS, ONNX_RUNTIME, TRANSFORMS

_CODE = re.compile(r"([^\0]+\.py|\w+(\.\w+)*):\w+")
_ONNX_RUNTIME_KEYS = (
    "provider",
    "provider_options",
    "io_binding",
    "optimization",
    "disabled_optimizers",
    "session",
    "custom_op_libraries",
    "own_passes",
)
# Those of runner/fusion, which is too heavy to import for reading a configuration.
OWN_PASSES = (
    "unit_dims",
    "layout_chains",
    "push_reshapes",
    "pointwise",
    "through_reshapes",
    "row_reductions",
    "products",
    "canonicalise",
    "shape_queries",
)


class VariantSettings(Table):
    provider: str = "CPUExecutionProvider"
    provider_options: RuntimeSettings = {}
    io_binding: bool | None = None
    optimization: Annotated[Literal["off", "basic", "extended", "all"], AnyCase] = "all"
    disabled_optimizers: Annotated[list[str], OneOrMany] = []
    session: RuntimeSettings = {}
    custom_op_libraries: Annotated[list[PathText], OneOrMany] = []
    own_passes: bool = False
    disabled_passes: Annotated[list[Annotated[str, AnyCase]], OneOrMany] = []
    fold_constants: bool = False
    dynamic: bool = True
    convert: Annotated[Conversion | None, AnyCase] = None
    # The name of a function, or the words of a command.
    transform: str | list[str] | None = None
    backend: PathText = ONNX_RUNTIME
    backend_options: dict[str, JsonValue] = {}
    environment: RuntimeSettings = {}

    @property
    def is_onnx_runtime(self) -> bool:
        return self.backend == ONNX_RUNTIME

    @property
    def is_plain(self) -> bool:
        """Whether a worker that was started with no variant in mind can run it."""
        return self.is_onnx_runtime and not self.environment

    @field_validator("transform", mode="before")
    @classmethod
    def _function_or_command(cls, value: Any) -> Any:
        if value is None:
            return None
        if isinstance(value, str) and "{" not in value and _names_code(value, TRANSFORMS):
            return with_slashes(value)
        words = shlex.split(value) if isinstance(value, str) else value
        if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
            raise ValueError("it should be text, or a list of a command's words")
        if not all(any(place in word for word in words) for place in ("{input}", "{output}")):
            raise ValueError(
                f"it should be {', '.join(TRANSFORMS)}, MODULE:FUNCTION, FILE.py:FUNCTION, "
                "or a command with {input} and {output} in it"
            )
        return words

    @field_validator("backend")
    @classmethod
    def _class(cls, value: str) -> str:
        if not _names_code(value, BACKENDS):
            hint = suggest(value, BACKENDS)
            raise ValueError(f"it should be MODULE:CLASS, FILE.py:CLASS or a known name. {hint}")
        return value

    @field_validator("disabled_passes")
    @classmethod
    def _passes(cls, names: list[str]) -> list[str]:
        for name in names:
            if name not in OWN_PASSES:
                raise ValueError(f"there is no pass {name!r}. {suggest(name, OWN_PASSES)}")
        return names

    @field_validator("environment")
    @classmethod
    def _variables(cls, variables: dict[str, str]) -> dict[str, str]:
        for name, value in variables.items():
            if not name or "=" in name or "\0" in name + value:
                raise ValueError(f"{name!r} cannot be set to {value!r}")
        return variables

    @model_validator(mode="after")
    def _keys_suit_the_backend(self) -> Self:
        changed = self.model_dump(exclude_defaults=True)
        if self.is_onnx_runtime and self.backend_options:
            raise ValueError("`backend_options` needs a `backend`. ONNX Runtime has keys of its own")
        if not self.is_onnx_runtime and (keys := [key for key in _ONNX_RUNTIME_KEYS if key in changed]):
            raise ValueError(f"`{keys[0]}` is for ONNX Runtime. {self.backend} takes `backend_options`")
        if self.disabled_passes and not self.own_passes:
            raise ValueError("`disabled_passes` needs `own_passes = true`")
        if self.own_passes and self.provider != "CPUExecutionProvider":
            raise ValueError("`own_passes` makes kernels for the CPU, so it cannot have another `provider`")
        return self


def _names_code(text: str, known: dict[str, str]) -> bool:
    return text in known or _CODE.fullmatch(text) is not None
