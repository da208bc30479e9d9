"""Turns a PyTorch module into the graph dialect. docs/pytorch.md has the steps."""
