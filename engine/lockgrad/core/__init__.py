"""Tensors, primitive ops, gradients and random numbers."""
