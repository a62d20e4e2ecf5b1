"""Models: their format as table rows, the preparation that they replay, and the methods of `train`."""
