"""Words and vocabularies, on UTF-8 bytes."""
