"""The context policies, on simulated and on real conversations."""
