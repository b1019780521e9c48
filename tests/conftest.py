"""Tests run on the CPU, so that they mean the same on every machine, unless `make gpu-check` names a card."""

import os

import pytest

if os.environ.setdefault("DFLSIM_TEST_DEVICE", "cpu") == "cpu":
    # Sweeps' workers and commands inherit this, and so does every run that leaves its device to `auto`.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

# Tests already run on every core, and the libraries' own threads would spin while they wait for one.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def no_run_has_failed(monkeypatch):
    """Otherwise each test of a refusal would cost the next one a search through all of PyTorch's objects."""
    monkeypatch.setattr("dflsim.runner.garbage.Collector._failed_run_is_left", False)
