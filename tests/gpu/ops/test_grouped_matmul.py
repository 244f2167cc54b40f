"""`harness.grouped_matmul`."""

from functools import partial
from itertools import accumulate

import pytest

torch = pytest.importorskip("torch")

from calls import (  # noqa: E402
    BF16,
    E4M3,
    FP16,
    FP32,
    Call,
    captured,
    compile_calls,
    copy_late,
    ends,
    integers,
    powers_of_two,
    surrounded,
)

SIZES, LENGTH, N, K = (0, 37, 0, 200, 0), 248, 200, 144
GROUPS = len(SIZES)


def along_m(sizes=SIZES, length=LENGTH, n=N, k=K, dtype=BF16, **options):
    a, b = integers(length, k, dtype=dtype), integers(len(sizes), n, k, dtype=dtype)
    return Call("grouped_matmul", a, b.mT, ends(*accumulate(sizes)), **options)


def along_k(sizes=SIZES, length=LENGTH, n=N, m=K, dtype=BF16, **options):
    a, b = integers(length, m, dtype=dtype), integers(length, n, dtype=dtype)
    return Call("grouped_matmul", a.T, b, ends(*accumulate(sizes)), **options)


def stored_the_other_way(build):
    call = build()
    a, b, offsets = call.arrays
    a, b = (x.mT.contiguous().mT if x.is_contiguous() else x.contiguous() for x in (a, b))
    call.arrays = a, b, offsets
    return call


def of_both(build):
    many = [(7 * i) % 5 for i in range(300)]
    large = (700, 0, 1, 2049, 128, 1500, 255, 1400)
    return {
        "empty groups": build,
        "only empty groups": partial(build, (0,) * GROUPS),
        "one group": partial(build, (LENGTH,)),
        "300 groups": partial(build, many, sum(many) + 3),
        "several waves of large tiles": partial(build, large, sum(large), 1544, 1032),
        "nothing to group": partial(build, (0,) * GROUPS, 0),
        "stored the other way": partial(stored_the_other_way, build),
        "fp16": partial(build, dtype=FP16),
        "fp32": partial(build, SIZES, LENGTH, 71, 37, FP32),
        "fp32 output": partial(build, out_dtype=FP32),
        "unaligned": partial(build, SIZES, LENGTH - 1, N + 1, K - 1),
        "auto": partial(build, backend="auto"),
        "each group's bias": lambda: build(bias=integers(GROUPS, N), activation="silu"),
        "fp8": lambda: build(dtype=E4M3, scale_a=powers_of_two(), scale_b=powers_of_two(GROUPS, 1)),
    }


BUILDERS = {"along M": along_m, "along K": along_k}
CASES = {f"{way}: {name}": f for way, x in BUILDERS.items() for name, f in of_both(x).items()} | {
    "along M: rows after the last group": partial(along_m, (10, 0, 51), 96),
    "along M: decoding": partial(along_m, (1, 0, 2, 0, 0, 1, 3, 1), 8, 1544, 1032),
    "along M: one fp32 bias": lambda: along_m(bias=integers(N, dtype=FP32), activation="relu"),
    "along M: fp8, by row and column": lambda: along_m(
        dtype=E4M3, scale_a=powers_of_two(LENGTH, 1), scale_b=powers_of_two(GROUPS, N)
    ),
}
both_ways = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)


@pytest.fixture(scope="module", autouse=True)
def compiled(device):
    compile_calls(CASES.values())


@pytest.mark.parametrize("name", CASES)
def test_matches_and_writes_all_of_its_output(name, torch):
    call = CASES[name]()
    call.check(out=call.check().fill_(torch.nan))


@both_ways
@pytest.mark.parametrize(
    "offsets",
    [(200, 37, 90, 230, 0), (10, 249, 300, 2**31 - 1, 40), (-5, -(2**31), 100, -1, 120)],
    ids=["fall", "pass the end", "negative"],
)
def test_bad_offsets_stay_inside_the_arrays(build, offsets, torch):
    """A read from outside would bring in a NaN, and a write would replace one."""
    call = build()
    a, b = (
        surrounded(x)[0] if x.is_contiguous() else surrounded(x.mT)[0].mT for x in call.arrays[:2]
    )
    out, whole = surrounded(call())
    call.arrays = a, b, ends(*offsets)
    call.check(out=out.fill_(torch.nan))
    assert whole.isnan().sum() == whole.numel() - out.numel()


@both_ways
def test_a_nan_stays_in_its_group(build, torch):
    call = build((3, 130, 1, 0, 0))
    a, b = (x.normal_() for x in call.arrays[:2])
    clean = call()
    for x in [a] if build is along_m else [a.T, b]:
        x[3:133], x[134:] = torch.nan, torch.nan
    if build is along_m:
        b[1], b[3:] = torch.nan, torch.nan
    clean[slice(3, 133) if build is along_m else 1] = torch.nan
    torch.testing.assert_close(call(), clean, rtol=0, atol=0, equal_nan=True)


@both_ways
def test_follows_offsets_that_the_launch_before_writes_late(build, torch, device):
    call, later = build(), ends(100, 101, 180, 180, LENGTH)
    out = call()
    call(out=out)  # the next one is a repeated call, which takes far under a millisecond
    copy_late(call.arrays[2], later, device)
    call(out=out)
    assert torch.equal(call.arrays[2], later)
    call.wanted().check(out)


@both_ways
def test_a_graph_follows_new_offsets(build, torch):
    replay = captured(call := build())
    for offsets in [(100, 101, 180, 180, LENGTH), (0, 0, 0, 0, 9)]:
        call.arrays[2].copy_(ends(*offsets))
        call.wanted().check(replay())


@pytest.mark.parametrize("way", BUILDERS)
def test_the_bits_repeat(way, torch):
    call = CASES[f"{way}: several waves of large tiles"]()
    call.arrays[0].normal_(), call.arrays[1].normal_()
    first = call()
    assert all(torch.equal(call(), first) for _ in range(10))


def test_offsets_may_be_strided(torch):
    call = along_m()
    call.arrays = *call.arrays[:2], call.arrays[2].repeat_interleave(2)[::2]
    call.check()


def test_what_cannot_run_is_refused(torch):
    a, b, offsets = along_m().arrays
    with pytest.raises(TypeError, match="`offsets` is not on an NVIDIA GPU"):
        Call("grouped_matmul", a, b, offsets.cpu())()
    with pytest.raises(ValueError, match='use backend="auto"'):
        along_m(backend="cublas")()
