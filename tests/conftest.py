"""Tests run on the CPU, so that they mean the same on every machine. `make gpu-check` is for a card."""

import os

# Sweeps' workers and commands inherit this, and so does every run that leaves its device to `auto`.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
