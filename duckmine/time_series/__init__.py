"""The times of series: their steps, calendars and time zones."""
