"""Time series: steps, seasons, robust expectations and forecasts, each for many series at once."""
