"""The primitives. Each is one record, which eager mode, autograd and the compiler all read."""
