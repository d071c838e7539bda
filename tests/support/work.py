"""Measures work by counting, which a busy machine does not change as it does times."""

import gc
import sys


def lines_run(function, *args):
    count = 0

    def note(*_):
        nonlocal count
        count += 1
        return note

    before = sys.gettrace()
    gc.disable()  # A collection would add the lines of finalisers and of Hypothesis's callback.
    sys.settrace(note)
    try:
        function(*args)
    finally:
        sys.settrace(before)
        gc.enable()
    return count
