"""Searches over one encoder pass."""
