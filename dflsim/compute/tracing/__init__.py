"""Turns a model into functions of plain tensors that threads can share and vmap can batch."""
