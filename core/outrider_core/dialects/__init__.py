"""Reads the spans of every producer into steps."""
