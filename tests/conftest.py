"""Tests run on the CPU, so that they mean the same on every machine, unless `make gpu-check` names a card."""

import gc
import os

if os.environ.setdefault("DFLSIM_TEST_DEVICE", "cpu") == "cpu":
    # Sweeps' workers and commands inherit this, and so does every run that leaves its device to `auto`.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

# Tests already run on every core, and the libraries' own threads would spin while they wait for one.
os.environ["OMP_NUM_THREADS"] = "1"


def pytest_collection_finish():
    """Each run that fails is followed by a full search for cycles, which can skip what has been imported."""
    gc.freeze()
