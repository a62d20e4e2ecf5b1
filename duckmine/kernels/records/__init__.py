"""Record linkage: which rows describe the same person or thing."""
