from collections import deque

import numpy as np
import pytest

from sipcv._compute import buffer_pool
from sipcv._compute.buffer_pool import allocate_pooled


@pytest.fixture
def free_buffers(monkeypatch):
    buffers = deque(maxlen=buffer_pool._free_buffers.maxlen)
    monkeypatch.setattr(buffer_pool, "_free_buffers", buffers)
    return buffers


def test_large_buffer_is_reused_only_after_its_last_view_is_deleted(free_buffers):
    view = allocate_pooled((3000, 4000, 3), np.int16)[:1]
    address = view.ctypes.data
    assert not free_buffers
    del view
    assert len(free_buffers) == 1
    assert allocate_pooled((3000, 4000, 3), np.int16).ctypes.data == address


def test_pool_evicts_oldest_buffers_above_byte_limit(free_buffers):
    for megabytes in (100, 101, 102):
        allocate_pooled((megabytes << 20,), np.uint8)
    assert [buffer.size >> 20 for buffer in free_buffers] == [101, 102]
