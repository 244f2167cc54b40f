"""A repeated call allocates its result on the GPU of its input."""

import pytest

torch = pytest.importorskip("torch")


def test_an_input_on_another_gpu_names_its_device(monkeypatch):
    from harness.ops.arrays import pytorch

    monkeypatch.setattr(torch, "empty_strided", lambda *layout, **named: (layout, named))
    layout, named = pytorch.allocator((3, 5), torch.bfloat16, 1)()
    assert [*map(tuple, layout)] == [(3, 5), (5, 1)]
    assert named == {"dtype": torch.bfloat16, "device": torch.device("cuda", 1)}
