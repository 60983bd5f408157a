"""Prefect tasks, their cache keys, and where a step runs. Nothing here imports torch."""
