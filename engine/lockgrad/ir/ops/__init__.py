"""The primitives, each with its shape rule and its NumPy kernel. `core/autograd.py` has their gradients."""
