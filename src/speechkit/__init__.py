"""Speech recognition and synthesis recipes as one resumable command."""
