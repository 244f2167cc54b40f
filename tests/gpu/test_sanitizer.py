import subprocess
import sys

import launch_unguarded
import pytest

from harness.lab.ncu import find_tool

SANITIZER = find_tool("compute-sanitizer")


@pytest.mark.skipif(not SANITIZER, reason="needs compute-sanitizer")
def test_memcheck_is_clean():
    command = [SANITIZER, "--tool", "memcheck", sys.executable, launch_unguarded.__file__]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "ERROR SUMMARY: 0 errors" in done.stdout, done.stdout[:3000] + done.stderr
    assert done.stdout.count("launched") == len(list(launch_unguarded.cases())), done.stderr
