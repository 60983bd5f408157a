"""The Triton kernels with no GPU: run by Triton's interpreter, and compiled for LUMI's GCD and for an H100."""

import os
import subprocess
import sys

import pytest
from helpers import ROOT

pytest.importorskip("triton")


def in_new_process(check, **settings):
    """Triton reads its settings when it is imported."""
    command = [sys.executable, "-c", f"import os, triton_checks; triton_checks.{check}; os._exit(0)"]
    done = subprocess.run(command, cwd=ROOT / "tests", env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


def test_the_kernels_and_a_padded_training_step_agree_with_the_plain_form():
    in_new_process("interpret()", TRITON_INTERPRET="1")


def test_the_kernels_compile_for_gfx90a_and_sm_90(tmp_path):
    in_new_process("compile_for(('hip', 'gfx90a', 64), ('cuda', 90, 32))", TRITON_CACHE_DIR=str(tmp_path))
