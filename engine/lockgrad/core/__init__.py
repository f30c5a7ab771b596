"""Tensors, their gradients, tracing and random numbers."""
