"""Has the C library give large blocks of memory back when they are freed."""

import ctypes
import os
import platform

# From malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3

LARGE_BYTES = 4 * 1024 * 1024


def return_large_blocks() -> None:
    """Left alone, glibc comes to keep freed blocks of up to 32 MiB, in a heap for each thread.

    An attachment passes through several threads, so each would keep room for two copies of it.
    """
    if platform.libc_ver()[0] == "glibc" and "MALLOC_MMAP_THRESHOLD_" not in os.environ:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, LARGE_BYTES)
        mallopt(M_TRIM_THRESHOLD, 2 * LARGE_BYTES)
