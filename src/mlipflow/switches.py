"""Environment variables that both the driver and the steps know."""

PLAIN = "MLIPFLOW_PLAIN"  # any value: compute in plain PyTorch, with no compiled kernel and no replayed graph
