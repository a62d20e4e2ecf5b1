"""Why a score is what it is, and how rows have changed."""
