"""Protocols, settings, cases and their ids. No torch."""
