"""The parts of the regression that finds the effects of features and holidays."""
