"""`inspect`, `evaluate` and `predict`: the commands that need no flow. Each is a Python function too."""
