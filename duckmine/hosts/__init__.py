"""The ways in: a Python connection and the loadable extension."""
