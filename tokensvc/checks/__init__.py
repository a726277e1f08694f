"""When to summarize, what to cut, and whether the prompt cache dropped. No I/O happens here."""
