"""Using a stored model: predictions, explanations, importance and drift."""
