"""Readers and writers. Every format is read into rows of text with true line numbers."""
