"""The outcome log's way to the store."""

from outrider_store.waiting import Threads

in_thread = Threads(4, "outcomes").run
