"""What the scorer gives, named where a job served from the cache can read it without importing torch."""

OUTCOMES = ["loglik", "accuracy", "rank", "entropy"]
SCORER_VERSION = 1  # Part of every cached score's key. Raise it when a score's meaning changes.
