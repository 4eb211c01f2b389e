"""Steps, their ledger and the runner. Knows nothing of speech."""
