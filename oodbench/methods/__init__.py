"""`Method`, its registry, and one file per built-in method."""
