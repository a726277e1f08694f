"""Conversations: which reports belong together, what each turn held and cost, and the edits that were stored."""
