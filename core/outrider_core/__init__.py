"""What spans mean. Values and a clock go in, values come out: no I/O."""
