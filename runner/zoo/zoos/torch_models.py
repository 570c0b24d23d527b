"""The models of the `torch` zoo. They run inside a build, and need nothing but torch."""

from typing import Any

import torch
from torch import nn


def mlp(batch: int = 64, width: int = 256) -> tuple[Any, Any]:
    layers = [nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), nn.LayerNorm(width)]
    return nn.Sequential(*layers), torch.randn(batch, width)


def convnet(batch: int = 1, size: int = 64) -> tuple[Any, Any]:
    layers = []
    for before, after in ((3, 32), (32, 64), (64, 64)):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.SiLU(), nn.MaxPool2d(2)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)]
    return nn.Sequential(*layers, *head), torch.randn(batch, 3, size, size)


class DecoderBlock(nn.Module):  # type: ignore[misc]
    """A layer in the style of Llama: RMS norms, rotary positions, causal attention and a gated MLP."""

    def __init__(self, width: int, heads: int, sequence: int) -> None:
        super().__init__()
        self.heads, size = heads, width // heads
        self.norms = nn.ModuleList([nn.RMSNorm(width), nn.RMSNorm(width)])
        self.qkv, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.up, self.down = nn.Linear(width, 6 * width, bias=False), nn.Linear(3 * width, width, bias=False)
        angles = torch.outer(torch.arange(sequence), 10_000 ** (-torch.arange(0, size, 2) / size))
        self.register_buffer("angles", angles.repeat(1, 2))

    def forward(self, x: Any) -> Any:
        query, key, value = (
            self.qkv(self.norms[0](x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        mixed = nn.functional.scaled_dot_product_attention(
            self.turn(query), self.turn(key), value, is_causal=True
        )
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        gate, up = self.up(self.norms[1](x)).chunk(2, -1)
        return x + self.down(nn.functional.silu(gate) * up)

    def turn(self, x: Any) -> Any:
        first, second = x.chunk(2, -1)
        return x * self.angles.cos() + torch.cat([-second, first], -1) * self.angles.sin()


def decoder(batch: int = 1, sequence: int = 128) -> tuple[Any, Any]:
    blocks = [DecoderBlock(128, 4, sequence) for _ in range(2)]
    return nn.Sequential(nn.Embedding(1000, 128), *blocks), torch.randint(1000, (batch, sequence))
