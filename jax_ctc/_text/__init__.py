"""Vocabularies: text to labels and back, word times and error rates. It runs on the host."""
