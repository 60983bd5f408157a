"""Reading, cleaning, storing and splitting structures."""
