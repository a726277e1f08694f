"""Simulated traffic: a gateway that counts in its own way, and agent conversations to send to it."""
