"""Runs the stream of operations, many nodes at once. It knows no simulated time."""
