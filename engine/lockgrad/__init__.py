"""The lockgrad engine."""
