"""The OTLP listeners."""
