"""From PTX text to a tree of instructions, each with its source line."""
