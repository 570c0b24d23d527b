"""Registers a provider that comes as a plugin, and finds its device."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import onnxruntime

from .channel import CannotStartError


def device_of(plugin: str, provider: str, options: dict[str, str]) -> Any:
    """Returns the plugin's device that `device_type` and `device_id` choose, and by default its first."""
    _register(plugin, provider)
    everyones = onnxruntime.get_ep_devices()
    offered = [each for each in everyones if each.ep_name == provider]
    if not offered:
        others = ", ".join(dict.fromkeys(each.ep_name for each in everyones))
        raise CannotStartError(f"{plugin} has no device for {provider}. There are devices only for {others}")
    kind, number = options.get("device_type"), options.get("device_id")
    fitting = [
        each for each in offered if kind in (None, each.device.type.name, each.ep_metadata.get("ov_device"))
    ]
    for place, each in enumerate(fitting):
        if number in (None, each.ep_options.get("device_id", str(place))):
            return each
    raise CannotStartError(
        f"{provider} has no such `device_type` or `device_id`, only {', '.join(map(name_of, offered))}"
    )


def name_of(device: Any) -> str:
    hardware = device.device
    model = hardware.metadata.get("Description") or f"{hardware.vendor} {hardware.type.name}"
    return f"{model} {hardware.device_id:#06x}" if hardware.device_id else str(model)


@functools.cache
def _register(plugin: str, provider: str) -> None:
    if not hasattr(onnxruntime, "register_execution_provider_library"):
        raise CannotStartError(f"onnxruntime {onnxruntime.__version__} takes no plugin providers")
    try:
        library = plugin if plugin.startswith("/") else importlib.import_module(plugin).get_library_path()
        # Some plugins call their provider by the name that they are registered under.
        onnxruntime.register_execution_provider_library(provider, str(library))
    except Exception as error:
        raise CannotStartError(f"the plugin {plugin} does not load: {error}") from error
