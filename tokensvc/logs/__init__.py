"""Logs of calls: reading them, and replaying them through a service."""

# Below this size, a few tokens of markup are a large share, and no window is at risk.
MIN_SCORED_TOKENS = 200
