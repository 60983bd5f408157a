"""mlipflow's Prefect flows. Call them as functions, or run them as deployments."""

from mlipflow.flows.entry import eform, finetune, prefetch

__all__ = ["eform", "finetune", "prefetch"]
