"""Corpora, audio, features, units and lists."""
