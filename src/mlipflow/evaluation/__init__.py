"""Errors, their intervals, and checks of labels and models."""
