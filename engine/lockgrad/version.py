"""The release number, which the package metadata also reads."""

__version__ = "0.1.0"
