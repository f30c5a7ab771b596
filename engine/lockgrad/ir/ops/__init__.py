"""The primitives, each with its shape rule and its NumPy kernel. `core/gradients.py` has their gradients."""
