"""Forward passes: outcomes, kernels, precision and decoding. Its modules need torch, apart from `outcomes`."""
