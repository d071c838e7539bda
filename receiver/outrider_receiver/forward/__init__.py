"""Delivers the journal to Tempo and the other destinations."""
