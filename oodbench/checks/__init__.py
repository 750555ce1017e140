"""Guarding a leaderboard: conformance, consistency, replay and retraining."""
