"""Training: the loop (`trainer`), what it minimizes (`objectives`), and a run in its folder (`run`)."""
