"""Observers of a run: ages, link weights, influence and evaluation."""
