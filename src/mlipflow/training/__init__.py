"""Recipes and the training loop, shared by potentials and formation-energy models."""
