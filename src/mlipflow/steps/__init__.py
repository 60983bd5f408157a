"""The steps of a study. Each has a spec and a result type, and is cached on its own inputs and code.

The driver imports every spec, so a step imports its heavy libraries only when it runs.
"""
