"""Models of when customers buy and what they spend."""
