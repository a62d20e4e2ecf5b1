"""How the cost of every function grows, along each axis by itself."""
