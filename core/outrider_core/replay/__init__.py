"""What the pages draw and replay. All of it is derived from stored steps, when someone asks."""
