"""Talking to the sidecar: the control stream, and the delivery of finished spans."""
