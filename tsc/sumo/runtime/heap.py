"""Makes SUMO's results independent of earlier allocations in its process.

SUMO breaks some ties inside junctions by the memory addresses of network objects. In a fragmented
heap those addresses depend on the free lists, so one seed could give different episodes.
"""

import contextlib
import ctypes
from collections import deque
from collections.abc import Generator

# In bytes: large chunks first, then the size of each of glibc's small bins.
_CHUNK_SIZES = (2**20, 2**18, 2**16, 2**14, 4096, 2048, *range(1032, 8, -16))
# The heap addresses at which the previous two simulations began. Like the heap that it describes,
# this state belongs to the process.
_start_addresses: deque[int] = deque([0, 0], maxlen=2)


class _Mallinfo2(ctypes.Structure):
    """glibc's `struct mallinfo2`, of which only `arena` and `keepcost` are read."""

    _fields_ = (
        ("arena_bytes", ctypes.c_size_t),
        ("unused_fields", ctypes.c_size_t * 8),
        ("top_chunk_bytes", ctypes.c_size_t),
    )


@contextlib.contextmanager
def reserve_free_chunks() -> Generator[None]:
    """Holds every free chunk during the block, so that new objects get ascending addresses."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype = libc.sbrk.restype = ctypes.c_size_t
    libc.free.argtypes = [ctypes.c_size_t]
    libc.mallinfo2.restype = _Mallinfo2
    libc.malloc_trim(0)  # also coalesces small free chunks
    heap_info, program_break = libc.mallinfo2(), libc.sbrk(0)
    # Chunks from mmap are outside [heap_start, heap_top): below it if the stack size is unlimited.
    heap_start = max(program_break - heap_info.arena_bytes, 1)
    heap_top = program_break - heap_info.top_chunk_bytes
    reserved_addresses = []
    for size in _CHUNK_SIZES:
        reserved_addresses.append(libc.malloc(size))
        while heap_start <= reserved_addresses[-1] < heap_top:
            reserved_addresses.append(libc.malloc(size))
    # Each simulation leaks a few objects, which fragment its address range. The chunks in the range
    # of the second-to-last simulation are never freed, or the loop above would take longer on each
    # call. Their pages are not resident.
    retired_range = range(_start_addresses[0] or _start_addresses[1], _start_addresses[1])
    _start_addresses.append(heap_top)
    try:
        yield
    finally:
        for address in reserved_addresses:
            if address not in retired_range:
                libc.free(address)
