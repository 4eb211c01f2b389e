"""Speech synthesis from HTS labels."""
