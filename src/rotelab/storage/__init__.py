"""What is kept on disk or fetched: the cache, result folders, tables, limits and the Hub."""
