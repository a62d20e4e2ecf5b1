"""Personal recommendations, from what users have had."""
