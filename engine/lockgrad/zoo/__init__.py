"""Whole architectures, a file each."""
