"""TensorNet's function from MatGL's own parameters, with no per-edge work that grows with the width."""
