"""The control protocol. Run `make protocol` after changing control.proto."""
