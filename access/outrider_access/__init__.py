"""Tokens, roles and TLS, for every listener."""
