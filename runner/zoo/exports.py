"""What `exported:NAME` stands for: a model that is published for PyTorch only, exported to ONNX once.

Run as a program, this is the exporting process, which alone imports PyTorch.
"""

import pkgutil
from dataclasses import dataclass
from pathlib import Path

_PRETRAINED = "fusewatch.runner.zoo.pretrained"

_RESNET = ("microsoft/resnet-50", "34c2154c194f829b11125337b98c8f5f9965ff19")
_VIT = ("google/vit-base-patch16-224", "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3")
_DETR = ("facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b")
_BERT = ("google-bert/bert-base-uncased", "86b5e0934494bd15c9632b12f734a8a67f723594")
_ROBERTA = ("FacebookAI/roberta-base", "e2da8e2f811d1448a5b465c236feacd80ffbac7b")
_DISTILGPT2 = ("distilbert/distilgpt2", "2290a62682d06624634c1f46a6ad5be0f47f38aa")
_SMOLLM2 = ("HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac")
_WHISPER = ("openai/whisper-tiny", "169d4a4341b33bc18d8881c4b69c2e104e1cc0af")


@dataclass(frozen=True)
class Export:
    repository: str
    revision: str
    # MODULE:FUNCTION, which takes the folder of the downloaded files and the path of the model to write.
    function: str
    # Raise it whenever the function comes to write another graph, so that cached exports are made again.
    version: int = 1
    files: tuple[str, ...] = ("config.json", "model.safetensors")
    needs: tuple[str, ...] = ("torch", "transformers")


RECIPES = {
    "resnet50": Export(*_RESNET, f"{_PRETRAINED}:image_classifier"),
    "vit-base": Export(*_VIT, f"{_PRETRAINED}:image_classifier"),
    "detr": Export(*_DETR, f"{_PRETRAINED}:detr"),
    "bert-base": Export(*_BERT, f"{_PRETRAINED}:text_encoder"),
    "roberta-base": Export(*_ROBERTA, f"{_PRETRAINED}:text_encoder"),
    "distilgpt2": Export(*_DISTILGPT2, f"{_PRETRAINED}:language_model"),
    "smollm2-prefill": Export(*_SMOLLM2, f"{_PRETRAINED}:prefill"),
    "smollm2-decode": Export(*_SMOLLM2, f"{_PRETRAINED}:decode_step"),
    "whisper-tiny-encoder": Export(*_WHISPER, f"{_PRETRAINED}:whisper_encoder"),
    "whisper-tiny-decoder": Export(*_WHISPER, f"{_PRETRAINED}:whisper_decoder"),
}


class Exporter:
    def export(self, function: str, weights: str, path: str) -> None:
        pkgutil.resolve_name(function)(Path(weights), Path(path))


if __name__ == "__main__":
    from fusewatch.runner.worker.channel import serve

    serve(__name__, "Exporter")
