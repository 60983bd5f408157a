"""Reading, cleaning, storing and splitting structures. No module here imports torch."""
