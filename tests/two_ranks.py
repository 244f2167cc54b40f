"""Runs the cases of parallel_cases.py in two processes, which talk through gloo."""

import json
import os
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist
from parallel_cases import CASES, LAUNCHES, ON_ANY_DEVICE, ROWS, SPLIT, WHOLE
from torch.distributed.device_mesh import DeviceMesh
from torch.utils._pytree import tree_leaves, tree_map_only

from harness.ops import linear
from harness.torch import eager


def watch_launches(device):
    """On the CPU, ATen multiplies in the launcher's place."""

    def run(real, transposed, arrays, options):
        x, weight, out, _, bias = (t if t is None else t.detach() for t in arrays)
        assert type(x) is type(weight) is torch.Tensor
        n, k = weight.shape if transposed else weight.shape[::-1]
        LAUNCHES.append((x.numel() // k, n, k, bool(options.batch_invariant)))
        if device == "cuda":
            return real.run(arrays, options)
        return eager.aten_gemm(transposed, x, weight, bias, out)

    eager.LINEAR = SimpleNamespace(run=partial(run, eager.LINEAR, True))
    eager.MATMUL = SimpleNamespace(run=partial(run, eager.MATMUL, False))
    eager.FLOPS_THAT_HIDE_PYTHON, linear.prebuild = 0, lambda *_, **__: None
    if device == "cpu":
        eager.is_on_gpu = lambda tensor: tensor.is_cpu


def compile_side_by_side():
    zeros, jobs = partial(torch.zeros, dtype=torch.bfloat16, device="cuda"), []
    for n, k in (WHOLE[0], *SPLIT):
        x, weight, grad = zeros(ROWS, k), zeros(n, k), zeros(ROWS, n)
        jobs.append((False, grad.T, x, None))
        for is_invariant in {False, n != k}:
            jobs.append((True, x, weight, zeros(n), None, is_invariant))
            jobs.append((False, grad, weight, None, None, is_invariant))
    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(lambda job: eager.launch(*job), jobs))


def stage_collectives_through_the_host():
    """Of gloo's collectives, only DDP's take CUDA tensors. It lasts as long as its result."""
    functional, library = (
        torch.ops._c10d_functional,
        torch.library.Library("_c10d_functional", "IMPL"),
    )

    def returning(op, x, *arguments):
        return functional.wait_tensor(op(x.cpu(), *arguments)).to(x.device)

    def in_place(collective, *arguments, async_op=False, **keywords):
        copies = tree_map_only(torch.Tensor, torch.Tensor.cpu, (arguments, keywords))
        collective(*copies[0], **copies[1])
        for own, copy in zip(tree_leaves((arguments, keywords)), tree_leaves(copies), strict=True):
            if isinstance(own, torch.Tensor):
                own.data.copy_(copy)

    for name in ("all_gather_into_tensor", "reduce_scatter_tensor", "all_reduce"):
        library.impl(name, partial(returning, getattr(functional, name).default), "CUDA")
    for name in ("all_gather_into_tensor", "reduce_scatter_tensor"):
        setattr(dist, name, partial(in_place, getattr(dist, name)))
    return library


def main(device, rank, folder):
    store, limit = f"file://{folder}/store", timedelta(seconds=60)
    dist.init_process_group("gloo", store, limit, world_size=2, rank=rank)
    if device == "cuda":
        torch.cuda.set_device(0)
        _registered = stage_collectives_through_the_host()
        compile_side_by_side()
    watch_launches(device)
    mesh = DeviceMesh.from_group(dist.group.WORLD, device)  # a new one would ask for NCCL
    failures = {}
    for name, case in (CASES if device == "cpu" else ON_ANY_DEVICE).items():
        try:
            case(mesh)
            failures[name] = None
        except Exception:
            failures[name] = traceback.format_exc()
        (folder / f"{rank}.json").write_text(json.dumps(failures))
    dist.barrier()
    os._exit(0)  # gloo's threads can abort an interpreter that is shutting down


def failures_on(device, folder, seconds):
    """For each case, what went wrong on either rank, or an empty string."""
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    deadline = time.monotonic() + seconds
    with (folder / "log").open("w") as log:
        start = partial(subprocess.Popen, env=environment, stdout=log, stderr=log)
        command = sys.executable, "-X", "faulthandler", __file__, device, folder
        ranks = [start([*command, rank]) for rank in "01"]
        while time.monotonic() < deadline:
            statuses = [process.poll() for process in ranks]
            if any(statuses) or None not in statuses:
                break
            time.sleep(0.1)
        for process in ranks:
            process.kill()
            process.wait()
    unfinished = f"it did not finish:\n{(folder / 'log').read_text()[-4000:]}"
    paths = (folder / f"{rank}.json" for rank in "01")
    reports = [json.loads(path.read_text()) if path.exists() else {} for path in paths]
    return {name: "".join(own.get(name, unfinished) or "" for own in reports) for name in CASES}


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[3]), Path(sys.argv[2]))
