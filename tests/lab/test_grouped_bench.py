"""`bench` and `explain` on rows with a grouping. PyTorch runs on the CPU, and times are made up."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from host_lab import InNumPy, array_at, host_kernels
from report_samples import records

from harness.cli.main import main
from harness.lab.baselines import torch_forms, torch_peer
from harness.lab.timing import buffers, comparison
from harness.lab.tuning import bench
from harness.lab.tuning.matmul_provider import MatmulProvider, floor_microseconds
from harness.report.render import write_reports
from harness.spec import Unsupported
from harness.spec.aspects.batch import Batch
from harness.spec.device import H100
from harness.storage.regime import Regime
from harness.storage.results import Results
from harness.storage.shapes import read_shapes
from tools.docs.blocks import block_markdown
from tools.docs.tables import torch_groups_page

SUITE = Path(__file__).parents[2] / "benchmarks" / "model_suite.csv"
LIST = """group,grouping,batch,top_k,m,n,k,dtype,epilogue,interleaved,b_order,down_order
taken,batched,3,,16,24,32,bf16,none
taken,batched,2x3,,16,24,32,fp16,bias_silu
taken,along_m,4,2,64,24,32,bf16,none
taken,along_m,4,2,64,24,32,bf16,bias_silu,,kn
taken,along_k,4,2,16,24,128,bf16,none
taken,moe,4,2,9,256,128,bf16,silu
taken,moe,4,2,9,40,32,bf16,bias_gpt_oss,true,kn,nk
refused,along_m,4,2,64,24,32,fp16,none
refused,along_m,4,2,64,24,33,bf16,none
"""
FORMATS = """group,grouping,batch,top_k,m,n,k,dtype,epilogue,quantisation,scale_b
scaled,,,,16,256,256,e4m3,none,fp8_block
scaled,,,,16,256,256,e4m3,bias,fp8_block,1x128
wide,,,,3,72,136,fp16,bias,int4
wide,,,,3,72,136,bf16,none,fp8_block
wide,along_m,4,2,64,24,32,e4m3,none,fp8_block
wide,moe,4,2,9,256,128,bf16,silu,mxfp4
tf32,,,,16,24,32,tf32,none
"""
MICROSECONDS = {"PyTorch": 30.0, "PyTorch again": 30.0}  # and ours take 20


@pytest.fixture
def measure(monkeypatch, tmp_path):
    """Runs the worker's side of `bench` in this process."""
    torch, kernels = pytest.importorskip("torch"), host_kernels(monkeypatch)

    def tensor_at(_, matrix, address):
        bits = array_at(address, matrix).view(f"i{matrix.dtype.size}")
        return torch.from_numpy(bits).view(getattr(torch, matrix.dtype.numpy_name))

    def no_cublas(*_, **__):
        raise Unsupported("there is none")

    def timer(runners, *_):
        return SimpleNamespace(run=lambda: {x: [MICROSECONDS.get(x, 20.0)] * 3 for x in runners})

    def scaled_mm(a, b, of_a, of_b, bias, out_dtype):
        """The CPU's has no block scales. It asks of their strides what the GPU's does."""
        (m, k), n, is_square = a.shape, b.shape[1], of_b.shape[1] != b.shape[1]
        assert of_a.stride() == (1, m) and of_b.stride() == ((1, 4) if is_square else (n, 1))
        a = a.float() * of_a.repeat_interleave(128, 1)
        b = b.float() * of_b.repeat_interleave(128, 0).repeat_interleave(128**is_square, 1)[:k]
        return (a @ b + (0 if bias is None else bias)).to(out_dtype)

    histc = torch.histc  # which takes integers only on the GPU
    for owner, name, stand_in in [
        (torch, "histc", lambda x, **bins: histc(x.float(), **bins)),
        (torch, "_scaled_mm", scaled_mm),
        (torch.cuda, "is_available", lambda: True),
        (torch.cuda, "ExternalStream", int),
        (torch.cuda, "stream", nullcontext),
        (torch_peer, "tensor_at", tensor_at),
        (buffers, "ROTATION_BYTES", 1),
        (bench.vendor, "offers", no_cublas),
        (bench, "are_same", lambda *_: True),
        (
            MatmulProvider,
            "steps",
            lambda _, problem, __: [
                SimpleNamespace(
                    of=problem,
                    launch=SimpleNamespace(dependent=False),
                    kernel=SimpleNamespace(notes=()),
                )
            ],
        ),
        (
            MatmulProvider,
            "choice",
            lambda *_: SimpleNamespace(backend="custom", config=None, reason=""),
        ),
        (comparison, "Launcher", lambda steps, _: InNumPy(steps[0].of)),
        (comparison, "lab_kernels", lambda _: kernels),
        (comparison, "Timer", timer),
        (comparison.sensors, "sm_clock_mhz", lambda _: None),
    ]:
        monkeypatch.setattr(owner, name, stand_in)

    def measure(text):
        (tmp_path / "list.csv").write_text(text)
        job = bench.Bench(read_shapes(tmp_path / "list.csv"), "bench", Regime.BURST)
        channel = SimpleNamespace(
            watch=lambda *_: None, send=lambda x: isinstance(x, dict) and job._rows.update(x)
        )
        with ThreadPoolExecutor(1) as pool:
            for case in job.cases:
                builds = [pool.submit(case.compiled, each, H100) for each in case.providers]
                bench.BenchComparison(channel, case, kernels.device, Regime.BURST).run(builds)
        return job.results

    return measure


def test_pytorch_is_checked_and_timed_or_says_why_not(measure, tmp_path):
    results = measure(LIST)
    assert [row.detail for row in results.rows[:7]] == [None] * 7
    assert [(row.status, row.untuned_vs_torch) for row in results.rows] == [
        *[("ok", 1.5)] * 7,
        *[("ok", None)] * 2,
    ]
    assert results.rows[5].flops == 6 * 9 * 2 * 256 * 128
    assert all(row.floor_microseconds and not row.triton_microseconds for row in results.rows)
    table = torch_groups_page(results)[0]
    assert records(table)[0]["untuned vs PyTorch"] == "1.500x"
    assert "no graph can" in table.notes[0] and "16 bytes" in table.notes[1]

    results.save(path := tmp_path / "reports" / "model-suite" / "bench.json")
    assert '"format": 2' in path.read_text()
    assert "1.500x" in block_markdown(tmp_path, "bench-torch model-suite/bench")
    write_reports(Results.load(path), tmp_path)
    assert "Against PyTorch, by group" in (tmp_path / "bench.md").read_text()
    assert read_shapes(tmp_path / "bench.csv") == read_shapes(tmp_path / "list.csv")


def test_each_format_says_what_pytorch_runs_beside_it(measure, monkeypatch, tmp_path):
    monkeypatch.setattr(bench.AgainstCublas, "_baselines", lambda _: {"PyTorch again": None})
    results = measure(FORMATS)
    assert [(row.detail, row.untuned_vs_torch) for row in results.rows] == [(None, 1.5)] * 7
    assert [cells["PyTorch runs"] for cells in records(torch_groups_page(results)[0])] == [
        "torch._scaled_mm, with the same block scales",
        "the fp16 product; the bf16 product",
        "the same product, with TF32 allowed",
    ]
    assert pytest.importorskip("torch").backends.cuda.matmul.fp32_precision != "tf32"
    write_reports(results, tmp_path)
    assert read_shapes(tmp_path / "bench.csv") == read_shapes(tmp_path / "list.csv")


def test_a_floor_counts_the_quantised_bytes_and_the_tensor_cores_own_rate():
    floors = {
        str(x.problem): floor_microseconds(x.problem, H100) for x in read_shapes(SUITE).shapes
    }
    assert floors["1x28672x4096 bf16 with int4 weights in groups of 128"] == pytest.approx(
        20.9, 0.01
    )
    assert floors["4096x7168x16384 e4m3 with block scales"] == pytest.approx(545.8, 0.01)
    assert floors["4096x4096x4096 tf32"] == pytest.approx(304.7, 0.01)


def test_a_wrong_peer_loses_only_its_own_figure(measure, monkeypatch):
    right = torch_forms.FORMS[Batch]
    monkeypatch.setitem(torch_forms.FORMS, Batch, lambda *given: right(*given).flip(0))
    (row,) = measure("".join(LIST.splitlines(keepends=True)[:2])).rows
    assert (row.status, row.microseconds, row.vs_torch) == ("ok", 20, None)
    assert row.detail.startswith("PyTorch wrong: ")


def test_with_no_pytorch_a_row_has_our_time_and_the_floor(measure, monkeypatch):
    monkeypatch.setattr(bench, "find_spec", lambda _: None)
    results = measure("".join(LIST.splitlines(keepends=True)[:2]))
    assert results.rows[0].tflops and results.rows[0].floor_microseconds
    assert torch_groups_page(results)[0].notes == ["PyTorch was not installed."]


def test_only_experts_with_a_token_count_towards_the_floor():
    layers = [shape.problem for shape in read_shapes(SUITE).shapes if shape.group == "moe"]
    assert floor_microseconds(layers[0], H100) == pytest.approx(25.8, abs=0.1)  # 8 of 128


@pytest.mark.parametrize(
    ("flags", "status", "printed"),
    [
        ("--batch 2x4", 0, "matmul on 64x128x256 fp16 in a batch of 2x4"),
        ("--grouping along_k --experts 8", 0, "grouped_matmul on 64x128x256 fp16 in 8 groups"),
        ("--grouping moe --experts 8 --top-k 2", 0, "moe on 64x128x256 fp16 silu through 2 of 8"),
        ("--grouping moe --experts 8", 2, "top_k is missing"),
        ("--quantisation int4 --group-size 64", 0, "fp16 with int4 weights in groups of 64"),
        ("--quantisation fp8_block --dtype e4m3", 0, "e4m3 with block scales"),
        ("--quantisation int4 --dtype e4m3", 2, "use fp16 or bf16"),
        ("--tf32", 0, "matmul on 64x128x256 tf32"),
        ("--experts 8", 2, "but grouping is empty"),
        (str(SUITE), 2, "leave out the flags"),
    ],
)
def test_explain_takes_a_grouping(flags, status, printed, capsys):
    assert main(["explain", "--shape", "64x128x256", *flags.split()]) == status
    assert printed in "".join(capsys.readouterr())


def test_explain_takes_a_list(capsys):
    assert main(["explain", str(SUITE)]) == 0
    assert capsys.readouterr().out.count("floor") == 47
