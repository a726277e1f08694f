"""A pass-through proxy: calls go to their upstream unchanged, and each one teaches its route on the side."""
