"""The receiver's way to the disk."""

from outrider_store.waiting import Threads

in_thread = Threads(6, "receiver").run
