"""Tables and queries. Nothing here knows what the stored numbers mean."""
