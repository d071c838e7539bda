"""Spans in and out."""
