"""Compressors and error feedback."""

import math
from types import SimpleNamespace

import torch

from naive.noise import Draws


class Compression:
    def __init__(self, settings, length, ratio=None):
        self.settings, self.kind, self.length = settings, settings.kind, length
        self.sparse = self.kind in ("topk", "randk")
        self.count = max(1, int(round((ratio or settings.ratio) * length, 6))) if self.sparse else length

    def wire_format(self, statistics):
        """For each run of chunks: its entries, the bits of one, and the bytes that each chunk repeats."""
        if self.kind in ("none", "powersgd"):
            return [(self.length + statistics, 32, 0)]
        if self.kind == "qsgd":
            bits, header = math.ceil(math.log2(2 * self.settings.levels + 1)), 4
        else:
            bits, header = {"topk": (64, 0), "randk": (32, 4), "sign": (1, 4)}[self.kind]
        return [(self.count, bits, header), (statistics, 32, 0)]

    def choose(self, vector, noise):
        if self.kind == "topk":
            return sorted(sorted(range(self.length), key=(-vector.abs()).tolist().__getitem__)[: self.count])
        if self.kind == "randk":
            return sorted(noise.rng.choice(self.length, self.count, replace=False, shuffle=False).tolist())
        return list(range(self.length))

    def __call__(self, vector, noise, contractive=True):
        """The coordinates that are sent, and C(vector) at full length."""
        chosen, compressed = self.choose(vector, noise), torch.zeros_like(vector)
        compressed[chosen] = vector[chosen]
        if self.kind == "sign":
            compressed = torch.where(vector >= 0, 1, -1) * vector.abs().mean()
        if self.kind == "qsgd" and vector.any():
            s, d = self.settings.levels, self.length
            exact = vector / vector.norm() * s
            rounds_up = 1 - noise.uniform(d) <= exact - exact.floor()
            compressed = (exact.floor() + rounds_up) * vector.norm() / s
            compressed /= 1 + min(d / s**2, d**0.5 / s) if contractive else 1
        return chosen, compressed


def compression_stream(scenario, node, step):
    return Draws(scenario.seed, "compression", node, step)


class Feedback:
    def __init__(self, settings, length):
        self.settings = settings or SimpleNamespace(kind="none", residual="keep")
        self.e = torch.zeros(length)

    def alpha(self, progress):
        if self.settings.kind != "sapef":
            return float(self.settings.kind == "saef")
        alpha = self.settings.alpha
        if isinstance(alpha, float):
            return alpha
        ((shape, (first, last)),) = alpha.items()
        left = 1 - progress if shape == "linear" else math.cos(math.pi * progress / 2) ** 2
        return first * left + last * (1 - left)

    def update(self, w, train, progress):
        """u, and the trained model."""
        alpha, d, start = self.alpha(progress), len(self.e), w.clone()
        start[:d] -= alpha * self.e
        end = train(start)
        g = (w if self.settings.residual == "keep" else start)[:d] - end[:d]
        return (1 - alpha) * self.e + g, end

    def keep(self, unsent):
        if self.settings.kind != "none":
            self.e = unsent
