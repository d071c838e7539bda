"""Writes the manual's references from the code, for `make docs`. The sidecar and its commands never import it."""
