"""Tokens, term counts and sentiment, for the text functions and for models."""
