"""Loading, evaluating and saving MatGL models."""
