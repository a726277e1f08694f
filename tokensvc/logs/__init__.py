"""Logs of calls: reading them, and replaying them through a service."""

# Below this size, a few tokens of markup are a large share, and no window is at risk.
MIN_SCORED_TOKENS = 200
# Sessions that ran side by side are replayed side by side. This many keep their history in memory meanwhile.
MAX_OPEN_SESSIONS = 128
