"""Which trajectories keep their trace. Values and a clock go in, and verdicts come out."""
