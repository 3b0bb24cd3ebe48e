"""The suffix index, n-gram counts and passages."""
