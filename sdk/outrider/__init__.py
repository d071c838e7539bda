"""The Outrider SDK."""
