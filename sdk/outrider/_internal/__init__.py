"""The SDK's machinery. Nothing here is public."""
