"""Speech recognition: model, training data, searches, scoring and export."""
