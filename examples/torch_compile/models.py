"""Two versions of a vocoder's block. Each function returns a module and its example inputs."""

import torch
from torch import nn


class SnakeBlock(nn.Module):
    def __init__(self, channels: int, limits_its_peak: bool) -> None:
        super().__init__()
        self.mix = nn.Conv1d(channels, channels, 1)
        self.alpha = nn.Parameter(0.5 + torch.rand(channels, 1))
        self.limits_its_peak = limits_its_peak

    def forward(self, audio: torch.Tensor) -> torch.Tensor:
        x = self.mix(audio)
        x = x + torch.sin(self.alpha * x) ** 2 / self.alpha
        # A branch on a tensor's value is a graph break.
        if self.limits_its_peak and x.abs().max() > 100:
            x = x / x.abs().max()
        return audio + x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


def snake(batch: int = 1, samples: int = 8000):
    return SnakeBlock(32, limits_its_peak=False), torch.randn(batch, 32, samples)


def limited_snake(batch: int = 1, samples: int = 8000):
    return SnakeBlock(32, limits_its_peak=True), torch.randn(batch, 32, samples)
