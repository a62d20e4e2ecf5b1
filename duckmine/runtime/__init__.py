"""What every layer may use: errors, threads, limits and cancellation. Needs no array library."""
