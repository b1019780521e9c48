"""Compressors, and the error feedback that wraps any of them."""

from dflsim.methods.compression import quantizers, sparsifiers
from dflsim.methods.compression.compressor import Compressor, Quantizer, Sparsifier
from dflsim.methods.compression.feedback import Feedback
from dflsim.methods.compression.theory import contraction_factor, optimal_alpha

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
