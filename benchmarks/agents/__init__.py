"""Real agents on a gateway with a small window, with and without tokensvc."""
