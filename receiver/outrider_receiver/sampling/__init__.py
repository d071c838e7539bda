"""Holds the spans of trajectories on disk until it is known whether their trace is kept."""
