"""Builds trajectories from steps that come in any order."""
