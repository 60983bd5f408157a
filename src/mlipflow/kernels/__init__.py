"""The few operations that networks spend their time in. Each has a plain PyTorch form, and may have faster ones.

`plain.Kernels` says what the operations are. `cpu` compiles them with numba and `gpu` with Triton.
"""
