"""Model calls as they look on the wire, whichever HTTP library carries them."""
