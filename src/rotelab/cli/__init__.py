"""The command line: config in, calls, files out."""
