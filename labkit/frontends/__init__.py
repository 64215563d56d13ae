"""From source to a kernel: one package for each language."""
