"""The heavy steps of a study. Each runs in a process of its own, started by `mlipflow.tasks`."""
