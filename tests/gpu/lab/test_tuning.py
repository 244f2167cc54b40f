"""`tune`, `bench` and `algos`, and what `matmul` makes of their table."""

import json
import os
from importlib.util import find_spec

import pytest
from support import harness


@pytest.mark.long
def test_tune_resumes_and_bench_and_explain_use_it(tmp_path):
    table, shapes = tmp_path / "tuning.json", tmp_path / "shapes.csv"
    options = {"env": os.environ | {"GEMM_STAIRCASE_TUNING": str(table)}}
    shapes.write_text("m,n,k,dtype,epilogue\n16,512,512,bf16,relu\n")
    assert harness("tune", shapes, **options).returncode == 0
    shapes.write_text(shapes.read_text() + "16,512,512,bf16,gelu\n")
    again = harness("tune", shapes, **options)
    assert "relu: tuned already" in again.stderr
    assert "gelu: tuned already" not in again.stderr
    arguments = ("--shape", "16x512x512", "--dtype", "bf16", "--epilogue", "gelu")
    assert "tuning measured" in harness("explain", *arguments, **options).stdout

    assert harness("bench", shapes, "--out", tmp_path, **options).returncode == 0
    rows = json.loads((tmp_path / "bench.json").read_text())["rows"]
    assert [(row["epilogue"], row["status"]) for row in rows] == [("relu", "ok"), ("gelu", "ok")]
    assert all(row["untuned_vs_tuned"] > 0 and row["verdict"] for row in rows)
    assert all(row["auto_vs_cublas"] > 0 for row in rows)


def test_tune_takes_groups_expert_layers_and_packed_weights(tmp_path):
    shapes = tmp_path / "shapes.csv"
    options = {"env": os.environ | {"GEMM_STAIRCASE_TUNING": str(tmp_path / "tuning.json")}}
    shapes.write_text(
        "grouping,experts,top_k,m,n,k,dtype,epilogue,quantisation\n"
        "along_m,8,2,16,256,256,bf16,none,\n"
        "moe,8,2,4,128,256,bf16,silu,\n"
        ",,,8,256,256,bf16,none,int4\n"
    )
    done = harness("tune", shapes, **options)
    assert done.returncode == 0, done.stderr
    assert harness("explain", shapes, **options).stdout.count("a tuned configuration") == 3


def test_bench_times_auto_on_either_backend_and_triton_where_it_can(tmp_path):
    shapes = tmp_path / "shapes.csv"
    shapes.write_text(
        "m,n,k,dtype,epilogue,b_order\n"
        "16,512,512,bf16,bias_gelu,kn\n"
        "15,79,333,fp16,bias_relu,nk\n"
        "200,512,512,e4m3,none,nk\n"
        "16,512,512,bf16,gated_silu,nk\n"
    )
    done = harness("bench", shapes, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    *ordinary, gated = rows = json.loads((tmp_path / "bench.json").read_text())["rows"]
    assert {row["auto_backend"] for row in rows} == {"custom", "cublas"}
    for row in rows:
        assert row["untuned_vs_tuned"] == row["vs_tuned"]  # the same launches, timed once
        assert (row["auto_vs_cublas"] == row["vs_cublas"]) == (row["auto_backend"] == "custom")
    if find_spec("triton"):
        assert all(row.get("triton_microseconds") for row in ordinary), done.stdout
        assert "Triton declined" in gated["detail"]


def test_a_swept_algorithm_is_kept_and_used(tmp_path, monkeypatch, device, fault_of):
    from harness.ops.select.choice import prepare
    from harness.ops.select.tuned import tuned_for
    from harness.spec import Problem

    monkeypatch.setenv("GEMM_STAIRCASE_TUNING", str(tmp_path / "tuning.json"))
    done = harness("algos", "--shape", "256x384x512", "--sweep")
    assert done.returncode == 0, done.stderr
    print(done.stdout, done.stderr)
    assert all(word in done.stdout for word in ("heuristic 1", "sweep", "no tensor cores"))
    problem = Problem.gemm(256, 384, 512)
    run = prepare(problem, "cublas", device)[1]
    assert bytes.fromhex(tuned_for(problem, device.spec).algorithm) in run.code
    assert fault_of(run, problem) is None


def test_algos_points_to_bench_for_what_cublaslt_cannot_do_in_one_call():
    done = harness("algos", "--size", 256, "--epilogue", "gated_silu")
    assert done.returncode == 2
    assert "no gated_silu epilogue: `bench`" in done.stderr
