"""The loops that a CPU runs between matrix products, compiled by Numba.

PyTorch would make a pass through memory for each operation in them. These stay in a core's cache and release the GIL.
They are written so that LLVM vectorises them. Numba's cache notices a change only in a kernel's own file.
"""
