"""SimPy processes that decide when things happen. They hold no tensors and name no method."""
