"""The intermediate representation: types, primitives and graphs. It knows no tensors."""
