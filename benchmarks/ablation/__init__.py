"""What each mechanism of the learner is worth: switch it off, and replay the same calls."""
