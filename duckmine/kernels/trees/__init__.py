"""The one tree grower, for trees, forests and boosting."""
