"""The precision of arithmetic on CUDA."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def cuda_precision(device: str, precision: str) -> Iterator[None]:
    """By default PyTorch rounds the inputs of convolutions, though not of matrix products, to TF32."""
    if device != "cuda":
        yield
        return
    # These switches set the newer `fp32_precision` too. Setting only that makes `cudnn.flags()` raise.
    backends: Any = torch.backends.cuda.matmul, torch.backends.cudnn
    before = [backend.allow_tf32 for backend in backends]
    for backend in backends:
        backend.allow_tf32 = precision == "tf32"
    try:
        yield
    finally:
        for backend, allowed in zip(backends, before, strict=True):
            backend.allow_tf32 = allowed
