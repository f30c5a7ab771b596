"""A sweep: one job run under many settings, side by side, and ranked."""
