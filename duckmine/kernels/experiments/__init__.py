"""Tests of variants against a control, the search for lasting changes, and the effect of an event on a series."""
