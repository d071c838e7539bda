"""The commands, and the one place that wires the other packages together."""
