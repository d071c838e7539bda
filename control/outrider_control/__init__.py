"""Stops, holds and budgets."""
