"""The plan that mines sequences of events for patterns."""
