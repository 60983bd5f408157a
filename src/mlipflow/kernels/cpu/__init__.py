"""The operations for a CPU, compiled by numba when first used and then kept on disk."""
