"""What a model learns of its features and replays on new rows: levels, terms, fills and scales."""
