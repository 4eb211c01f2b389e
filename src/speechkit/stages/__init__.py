"""The pipelines: which step reads and writes which path."""
