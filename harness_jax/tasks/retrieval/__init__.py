"""BM25 over a corpus of passages."""
