"""Seeded examinees with known abilities."""
