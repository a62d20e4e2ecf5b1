"""What all families do with rows of numbers: distances, scaling, order and draws."""
