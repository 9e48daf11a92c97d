import jax
import numpy as np
import pytest

from mvbev.errors import InputError
from mvbev.models import parallel


def test_a_read_error_keeps_the_partial_batch(monkeypatch):
    monkeypatch.setattr(jax, "local_device_count", lambda: 4)
    monkeypatch.setattr(parallel, "stack_for_devices", np.stack)

    def read_items():
        yield from range(6)
        raise InputError("truncated")

    results = []
    with pytest.raises(InputError, match="truncated"):
        for result in parallel.map_steps(int, np.square, lambda _, y: y, read_items()):
            results.append(result)
    assert results == [0, 1, 4, 9, 16, 25]
