"""Where a kernel runs, and what either device needs to launch it."""
