"""The proxy: it forwards calls, fits those that are too long, and learns from each reply on the side."""
