"""Find a vocabulary and count text with it."""
