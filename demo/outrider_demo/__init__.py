"""Sample agents, and their scripted model."""
