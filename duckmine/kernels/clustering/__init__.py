"""k-means, and the silhouettes that judge its clusters."""
