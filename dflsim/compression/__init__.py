"""Compressors, and the error feedback that wraps any of them."""

from dflsim.compression import quantizers, sparsifiers
from dflsim.compression.compressor import Compressor, Quantizer, Sparsifier
from dflsim.compression.feedback import Feedback
from dflsim.compression.theory import contraction_factor, optimal_alpha

__all__ = [
    "Compressor",
    "Feedback",
    "Quantizer",
    "Sparsifier",
    "contraction_factor",
    "optimal_alpha",
    "quantizers",
    "sparsifiers",
]
