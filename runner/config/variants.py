"""The keys of a variant, and the variants that are built in."""

import os
import re
import shlex
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import JsonValue, field_validator, model_validator

from fusewatch.db.document.base import fingerprint
from fusewatch.runner.config.fields import (
    AnyCase,
    Conversion,
    DottedKeys,
    Name,
    OneOrMany,
    PathText,
    RuntimeSettings,
    Table,
    suggest,
    with_slashes,
)
from fusewatch.runner.worker.providers import (
    AMD_PROVIDERS,
    CPU,
    CUDA,
    NVIDIA_PROVIDERS,
    OPENVINO,
    SWITCHES,
    TF32_VARIABLE,
    builds_engines,
    options_by_provider,
)
from fusewatch.runner.worker.shipped import BACKENDS, ONNX_RUNTIME, TRANSFORMS

_CODE = re.compile(r"([^\0]+\.py|\w+(\.\w+)*):\w+")
_ONNX_RUNTIME_KEYS = (
    "providers",
    "provider",
    "provider_options",
    "provider_plugin",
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
    "attention",
    "push_reshapes",
    "pointwise",
    "through_reshapes",
    "row_reductions",
    "products",
    "joined_products",
    "canonicalise",
    "shape_queries",
)

# The variables that renumber a provider's devices, from the layer nearest the program down to the driver.
# Within a layer the first that is set counts.
_CUDA: list[tuple[str, ...]] = [("CUDA_VISIBLE_DEVICES",)]
_ROCM: list[tuple[str, ...]] = [("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"), ("ROCR_VISIBLE_DEVICES",)]
_RENUMBERED_BY = dict.fromkeys(NVIDIA_PROVIDERS, _CUDA) | dict.fromkeys(AMD_PROVIDERS, _ROCM)


class TorchSettings(Table):
    """How a variant runs a PyTorch model."""

    compile: bool = True
    """Whether torch.compile runs it. Otherwise it runs eagerly."""
    mode: Name = "default"
    """The mode of torch.compile, such as `max-autotune`."""
    options: Annotated[dict[str, JsonValue], DottedKeys] = {}
    """Inductor's options, over those of the mode."""
    fullgraph: bool = False
    """Whether a graph break is an error."""
    dynamic: bool | None = None
    """Whether to compile for any size of the inputs."""
    device: Annotated[str, AnyCase] = "cpu"
    """`cpu`, `cuda` or `cuda:N`."""
    tf32: bool = False
    """Whether CUDA may compute fp32 products and convolutions in TF32."""

    @model_validator(mode="after")
    def _keys_have_an_effect(self) -> Self:
        changed = self.model_dump(exclude_defaults=True, exclude={"compile", "device", "tf32"})
        if not re.fullmatch(r"cpu|cuda(:\d{1,4})?", self.device):
            raise ValueError(f"`device` should be cpu, cuda or cuda:N, not {self.device!r}")
        if changed and not self.compile:
            raise ValueError(
                f"`{next(iter(changed))}` is for torch.compile, which `compile = false` leaves out"
            )
        if self.tf32 and self.device == "cpu":
            raise ValueError("`tf32` needs a CUDA `device`")
        return self


class VariantSettings(Table):
    provider: str = CPU
    """ONNX Runtime's execution provider."""
    providers: Annotated[list[str], OneOrMany] = []
    """Several, in place of `provider`. Each takes the nodes that those before it leave."""
    provider_options: RuntimeSettings = {}
    """Passed to the first provider, or as `PROVIDER.KEY` to another. The CPU provider takes none."""
    provider_plugin: PathText | None = None
    """The module that brings the first provider as a plugin, or the absolute path of its library."""
    io_binding: bool | None = None
    """Keeps inputs and outputs on the device while timing. By default it is on for GPUs."""
    optimization: Annotated[Literal["off", "basic", "extended", "all"], AnyCase] = "all"
    """ONNX Runtime's level of optimisation."""
    disabled_optimizers: Annotated[list[str], OneOrMany] = []
    """ONNX Runtime's names of graph transformers and rewrite rules to leave out."""
    session: RuntimeSettings = {}
    """Attributes of `SessionOptions`, with enums by name or number, and session configuration entries."""
    custom_op_libraries: Annotated[list[PathText], OneOrMany] = []
    """Shared libraries to register with the session, and with the reference's."""
    own_passes: bool = False
    """Applies Fusewatch's passes too, as `fused-plus` does. For the CPU provider only."""
    disabled_passes: Annotated[list[Annotated[str, AnyCase]], OneOrMany] = []
    """Those of Fusewatch's passes to leave out."""
    fold_constants: bool = False
    """Folds constants beforehand, as `unfused` does."""
    dynamic: bool = True
    """`false` pins the model's free dimensions, for this variant only."""
    convert: Annotated[Conversion | None, AnyCase] = None
    """Converts the model, for this variant only."""
    # The name of a function, or the words of a command.
    transform: str | list[str] | None = None
    """A function or command that rewrites the model, after any folding."""
    backend: PathText = ONNX_RUNTIME
    """What compiles and runs the model: also `openvino`, `iree`, or a class of your own."""
    backend_options: dict[str, JsonValue] = {}
    """Passed to any back end other than ONNX Runtime."""
    environment: RuntimeSettings = {}
    """Variables for the transform and the back end. `true` is passed as `1`."""
    torch: TorchSettings | None = None
    """Makes it a variant for PyTorch models, with these settings."""

    @property
    def onnx_keys(self) -> list[str]:
        """The keys that it sets and that mean nothing to a PyTorch model."""
        return list(self.model_dump(exclude_defaults=True, exclude={"environment", "torch"}))

    @property
    def options(self) -> dict[str, Any]:
        """What its back end is constructed with."""
        if self.torch:
            return self.torch.model_dump()
        return self.model_dump() if self.is_onnx_runtime else self.backend_options

    @property
    def is_on_cpu(self) -> bool:
        return self.torch.device == "cpu" if self.torch else self.provider == CPU

    @property
    def by_provider(self) -> dict[str, dict[str, str]]:
        """Each provider, the preferred first, with the options that are given for it."""
        return options_by_provider(self.providers or [self.provider], self.provider_options)

    @property
    def cuda_number(self) -> str | None:
        """The device's number as CUDA counts them, for a variant that is known to use CUDA."""
        if self.torch:
            return None if self.is_on_cpu else self.torch.device.partition(":")[2] or "0"
        own = (options for name, options in self.by_provider.items() if name in NVIDIA_PROVIDERS)
        return next((options.get("device_id", "0") for options in own), None)

    @property
    def allows_tf32(self) -> bool:
        """Whether it asks for products of fp32 factors that are rounded to 10 bits of mantissa."""
        if self.cuda_number is None and (self.torch or self.is_onnx_runtime):
            return False
        if TF32_VARIABLE in self.environment:
            return self.environment[TF32_VARIABLE] != "0"
        if self.torch:
            return self.torch.tf32
        return SWITCHES.get(self.by_provider.get(CUDA, {}).get("use_tf32", "0").lower(), False)

    @property
    def builds_engines(self) -> bool:
        return any(builds_engines(name, options) for name, options in self.by_provider.items())

    @property
    def needs_cache(self) -> bool:
        """Whether it compiles too slowly to start from nothing in each round."""
        return self.torch.compile if self.torch else self.builds_engines

    @property
    def is_onnx_runtime(self) -> bool:
        return self.backend == ONNX_RUNTIME

    @property
    def is_plain(self) -> bool:
        """Whether a worker that was started with no variant in mind can run it."""
        return self.is_onnx_runtime and self.is_on_cpu and not self.environment

    @model_validator(mode="before")
    @classmethod
    def _first_provider(cls, keys: Any) -> Any:
        """Sets `provider` from `providers`. A list that says no more than it is dropped, to keep the id."""
        if not isinstance(keys, dict) or not (listed := keys.get("providers")):
            return keys
        names = listed if isinstance(listed, list) else [listed]
        if keys.get("provider", names[0]) != names[0]:
            raise ValueError("`providers` takes the place of `provider`. Give only one of them")
        if CPU in names[:-1]:
            raise ValueError(f"{CPU} takes every node, so it can only be the last of `providers`")
        if any(names.count(name) > 1 for name in names):
            raise ValueError("`providers` names one twice")
        # The runtime adds it by itself.
        others = [name for name in names if name != CPU]
        return keys | {"provider": names[0], "providers": others if len(others) > 1 else []}

    @field_validator("provider_plugin")
    @classmethod
    def _module_or_library(cls, value: str | None) -> str | None:
        is_module = value and re.fullmatch(r"\w+(\.\w+)*", value) and not re.search(r"\.so(\.\d+)*$", value)
        if value and not (is_module or value.startswith("/")):
            raise ValueError("it should be a module that has get_library_path, or a library's absolute path")
        return value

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
        if self.torch and self.onnx_keys:
            raise ValueError(f"`{self.onnx_keys[0]}` is for ONNX models, and `torch` for PyTorch models")
        if self.is_onnx_runtime and self.backend_options:
            raise ValueError("`backend_options` needs a `backend`. ONNX Runtime has keys of its own")
        if not self.is_onnx_runtime and (keys := [key for key in _ONNX_RUNTIME_KEYS if key in changed]):
            raise ValueError(f"`{keys[0]}` is for ONNX Runtime. {self.backend} takes `backend_options`")
        if self.disabled_passes and not self.own_passes:
            raise ValueError("`disabled_passes` needs `own_passes = true`")
        if self.provider_plugin and self.provider == CPU:
            raise ValueError("`provider_plugin` needs the name of its `provider`")
        for key in self.provider_options:
            if (owner := key.partition(".")[0]).endswith(
                "ExecutionProvider"
            ) and owner not in self.by_provider:
                raise ValueError(f"`provider_options` has keys for {owner}, which is not among `providers`")
        if self.own_passes and self.provider != CPU:
            raise ValueError("`own_passes` makes kernels for the CPU, so it cannot have another `provider`")
        return self


def _names_code(text: str, known: dict[str, str]) -> bool:
    return text in known or _CODE.fullmatch(text) is not None


BUILT_IN = {
    # No level of the runtime means "unfused": BASIC already fuses, and switching all off also stops folding.
    "unfused": VariantSettings(optimization="off", fold_constants=True),
    "fused": VariantSettings(),
    "fused-plus": VariantSettings(own_passes=True),
}


@dataclass(frozen=True)
class Variant:
    name: str
    settings: VariantSettings

    @property
    def id(self) -> str | None:
        """Changes when a user redefines the variant, so that its history starts afresh."""
        return None if self.name in BUILT_IN else fingerprint(self.settings.model_dump(exclude_defaults=True))

    @property
    def device(self) -> str | None:
        """The device by the driver's own count, which CUDA may order otherwise than nvidia-smi."""
        settings = self.settings
        if settings.is_on_cpu:
            return None
        options = settings.by_provider[settings.provider]
        if settings.provider == OPENVINO and "device_type" in options:
            return options["device_type"]
        device, layers = options.get("device_id", "0"), _RENUMBERED_BY.get(settings.provider, [])
        if settings.torch:
            device, layers = settings.cuda_number or "0", _CUDA
        environment = {**os.environ, **settings.environment}
        for variables in layers:
            visible = next((environment[name] for name in variables if environment.get(name)), "").split(",")
            device = {str(index): name.strip() for index, name in enumerate(visible)}.get(device) or device
        return device


REFERENCE = Variant("reference", VariantSettings(optimization="off"))
