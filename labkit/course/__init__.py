"""All that only the lessons need: their kernels, exercises, listings, widgets and plots."""
