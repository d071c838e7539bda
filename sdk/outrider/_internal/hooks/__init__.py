"""What the SDK patches in other libraries."""
