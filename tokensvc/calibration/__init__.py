"""Observations in, estimates out. Everything here is pure: no clock, no database, no network."""
