"""Exports PyTorch models to ONNX files in which nothing is fused yet.

Each recipe's function takes the folder of the downloaded files and the path of the model to write.

No example has a free axis of size 1, which the exporter would take for a fixed one.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime
import safetensors.torch  # type: ignore[import-not-found, unused-ignore]
import torch  # type: ignore[import-not-found, unused-ignore]
import transformers  # type: ignore[import-not-found, unused-ignore]
from onnx_ir.passes import common as passes
from onnxscript.optimizer import fold_constants

from fusewatch.runner.models.folding import MAX_NEW_ELEMENTS
from fusewatch.runner.models.ir_models import save_with_external_data

# It has LayerNormalization, and leaves Gelu and attention for the compiler to find.
OPSET = 18
MAX_ERROR = 1e-3

# An input's example, and the names of its free axes.
Example = tuple[torch.Tensor, Mapping[int, str]]

BATCH = 2
TOKENS = 9
PAST_TOKENS = 5
_BATCH = {0: "batch"}
_SEQUENCE = {0: "batch", 1: "sequence"}
_BACKBONE = "model.backbone.conv_encoder.model."


def trace(
    model: torch.nn.Module,
    call: Callable[..., Sequence[torch.Tensor]],
    inputs: Mapping[str, Example],
    outputs: Sequence[str],
    path: Path,
) -> None:
    """Exports `call`, which takes the inputs in order, and checks the file against PyTorch."""
    # A class of our own, since the exporter takes only modules, and finds the weights in their children.
    members = {"forward": lambda self, tensors: tuple(call(*tensors))}
    module = type("Call", (torch.nn.Module,), members)()
    module.model = model
    examples = [tensor for tensor, _ in inputs.values()]
    with torch.no_grad():
        expected = module.eval()(examples)
        program = torch.onnx.export(
            module,
            (examples,),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=([dict(axes) for _, axes in inputs.values()],),
            opset_version=OPSET,
            dynamo=True,
            # Its optimiser fuses Conv with BatchNormalization, which would leave no unfused model.
            optimize=False,
        )
    assert program is not None
    _tidy(program.model)
    save_with_external_data(program.model, path)
    _verify(path, {name: tensor.numpy() for name, (tensor, _) in inputs.items()}, expected)


def _tidy(model: ir.Model) -> None:
    # Folding turns the transposes of weights into weights, which the quantiser insists on.
    fold_constants(
        model, onnx_shape_inference=True, output_size_limit=MAX_NEW_ELEMENTS, should_fold=lambda node: True
    )
    ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.NameFixPass(),
        # Stack traces hold this machine's paths, and would give each machine's export another hash.
        passes.ClearMetadataAndDocStringPass(),
    )(model)


def _verify(path: Path, inputs: dict[str, Any], expected: Sequence[torch.Tensor]) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    for output, actual, wanted in zip(
        session.get_outputs(), session.run(None, inputs), expected, strict=True
    ):
        error = np.abs(actual - wanted.numpy()).max() / float(wanted.abs().max())
        if not error <= MAX_ERROR:
            raise ValueError(f"{output.name} differs from PyTorch's by {error:.2g} of its largest magnitude")


torch.manual_seed(0)


def image_classifier(weights: Path, path: Path) -> None:
    model = _load(transformers.AutoModelForImageClassification, weights)
    inputs = {"pixel_values": (torch.randn(BATCH, 3, 224, 224), _BATCH)}
    trace(model, lambda pixels: [model(pixels).logits], inputs, ["logits"], path)


def detr(weights: Path, path: Path) -> None:
    """Exports DETR with transformers' ResNet-50, since timm's, the same, would need torchvision."""
    config = transformers.DetrConfig.from_pretrained(weights)
    config.backbone_config = transformers.ResNetConfig(out_features=["stage4"])
    tensors = safetensors.torch.load_file(weights / "model.safetensors")
    renamed = {_backbone_name(name): tensor for name, tensor in tensors.items()}
    model = _load(transformers.DetrForObjectDetection, None, config=config, state_dict=renamed)

    def call(pixels: torch.Tensor) -> list[torch.Tensor]:
        found = model(pixels)
        return [found.logits, found.pred_boxes]

    inputs = {"pixel_values": (torch.randn(BATCH, 3, 320, 320), _BATCH)}
    trace(model, call, inputs, ["logits", "pred_boxes"], path)


def text_encoder(weights: Path, path: Path) -> None:
    model = _load(transformers.AutoModel, weights, add_pooling_layer=False)
    inputs = _text()
    if model.config.type_vocab_size > 1:
        inputs["token_type_ids"] = (torch.zeros(BATCH, TOKENS, dtype=torch.int64), _SEQUENCE)
    trace(model, lambda *text: [model(*text).last_hidden_state], inputs, ["last_hidden_state"], path)


def language_model(weights: Path, path: Path) -> None:
    model = _load(transformers.AutoModelForCausalLM, weights)

    def call(ids: torch.Tensor, mask: torch.Tensor) -> list[torch.Tensor]:
        return [model(ids, attention_mask=mask, use_cache=False).logits]

    trace(model, call, _text(), ["logits"], path)


def prefill(weights: Path, path: Path) -> None:
    _trace_with_cache(_load(transformers.AutoModelForCausalLM, weights), _text(), path)


def decode_step(weights: Path, path: Path) -> None:
    model = _load(transformers.AutoModelForCausalLM, weights)
    shape = (BATCH, model.config.num_key_value_heads, PAST_TOKENS, model.config.head_dim)
    mask = torch.ones(BATCH, PAST_TOKENS + 1, dtype=torch.int64)
    inputs: dict[str, Example] = {
        "input_ids": (torch.randint(1000, (BATCH, 1)), _BATCH),
        "attention_mask": (mask, {0: "batch", 1: "total_sequence_length"}),
    }
    for name in _cache_names("past_key_values", model):
        inputs[name] = (torch.randn(shape), {0: "batch", 2: "past_sequence_length"})
    _trace_with_cache(model, inputs, path)


def whisper_encoder(weights: Path, path: Path) -> None:
    model = _load(transformers.WhisperForConditionalGeneration, weights).model.encoder
    frames = 2 * model.config.max_source_positions
    inputs = {"input_features": (torch.rand(BATCH, model.config.num_mel_bins, frames), _BATCH)}
    trace(model, lambda mel: [model(mel).last_hidden_state], inputs, ["last_hidden_state"], path)


def whisper_decoder(weights: Path, path: Path) -> None:
    model = _load(transformers.WhisperForConditionalGeneration, weights)
    encoded = torch.randn(BATCH, model.config.max_source_positions, model.config.d_model)

    def call(ids: torch.Tensor, audio: torch.Tensor) -> list[torch.Tensor]:
        return [model(decoder_input_ids=ids, encoder_outputs=(audio,), use_cache=False).logits]

    inputs = {"input_ids": _text()["input_ids"], "encoder_hidden_states": (encoded, _BATCH)}
    trace(model, call, inputs, ["logits"], path)


def _load(kind: Any, weights: Path | None, **options: Any) -> Any:
    model, report = kind.from_pretrained(
        weights, attn_implementation="eager", dtype=torch.float32, output_loading_info=True, **options
    )
    # transformers would only warn, and fill them with random numbers.
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"the checkpoint lacks {len(missing)} weights, such as {missing[0]}")
    return model


def _text() -> dict[str, Example]:
    mask = torch.ones(BATCH, TOKENS, dtype=torch.int64)
    mask[-1, -2:] = 0
    return {
        "input_ids": (torch.randint(5, 1000, (BATCH, TOKENS)), _SEQUENCE),
        "attention_mask": (mask, _SEQUENCE),
    }


def _trace_with_cache(model: Any, inputs: dict[str, Example], path: Path) -> None:
    """Exports a decoder whose outputs are the next token's logits and the cache."""

    def call(ids: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> list[torch.Tensor]:
        cache = transformers.DynamicCache(config=model.config)
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = model(ids, attention_mask=mask, past_key_values=cache, logits_to_keep=1).logits
        layers: list[Any] = cache.layers
        return [logits, *(tensor for layer in layers for tensor in (layer.keys, layer.values))]

    trace(model, call, inputs, ["logits", *_cache_names("present", model)], path)


def _cache_names(prefix: str, model: Any) -> list[str]:
    layers = range(model.config.num_hidden_layers)
    return [f"{prefix}.{layer}.{part}" for layer in layers for part in ("key", "value")]


def _backbone_name(name: str) -> str:
    """Translates timm's name for a weight of ResNet into that of transformers."""
    if not name.startswith(_BACKBONE):
        return name
    name = name.removeprefix(_BACKBONE)
    name = re.sub(r"^conv1", "embedder.embedder.convolution", name)
    name = re.sub(r"^bn1", "embedder.embedder.normalization", name)
    name = re.sub(r"^layer(\d)", lambda stage: f"encoder.stages.{int(stage[1]) - 1}.layers", name)
    name = re.sub(r"conv(\d)", lambda conv: f"layer.{int(conv[1]) - 1}.convolution", name)
    name = re.sub(r"bn(\d)", lambda norm: f"layer.{int(norm[1]) - 1}.normalization", name)
    name = name.replace("downsample.0", "shortcut.convolution")
    return _BACKBONE + name.replace("downsample.1", "shortcut.normalization")
