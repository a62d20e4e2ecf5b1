"""What related series, and the many stretches of a long one, learn from each other."""
