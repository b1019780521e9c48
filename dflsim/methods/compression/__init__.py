"""Compressors, and the error feedback that wraps any of them."""

from dflsim.methods.compression import powersgd, quantizers, sparsifiers
from dflsim.methods.compression.codec import Codec
from dflsim.methods.compression.compressor import Compressor, Quantizer, Sparsifier
from dflsim.methods.compression.feedback import Feedback
from dflsim.methods.compression.theory import contraction_factor, optimal_alpha

__all__ = [
    "Codec",
    "Compressor",
    "Feedback",
    "Quantizer",
    "Sparsifier",
    "contraction_factor",
    "optimal_alpha",
    "powersgd",
    "quantizers",
    "sparsifiers",
]
