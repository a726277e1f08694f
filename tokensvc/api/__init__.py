"""The HTTP face of TokenService."""
