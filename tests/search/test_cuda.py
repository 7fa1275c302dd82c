"""CUDA's kernels with no GPU. Each test is a process, as Numba picks its simulator on loading."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not find_spec("numba_cuda"), reason="needs the cuda extra")

PREAMBLE = """
import contextlib, types
import numba, torch
from emulation import KERNELS, as_arrays
from mullzero.search import cuda as source
from mullzero.search.comparison import compare_with_host
from mullzero.search.device import Kernels

CPU = torch.device("cpu")
"""

COMPILING = """
from unittest.mock import Mock
from cuda.core._kernel_arg_handler import ParamHolder

numba.cuda.cudadrv.devices._runtime = Mock(ensure_context=contextlib.nullcontext)
launcher = object.__new__(numba.cuda.dispatcher._Kernel)
launcher.extensions = []
signatures = {source.advance: set(), source.summarize: set()}

def noting(kernel, run):
    def launch(*arguments):
        views, parameters = source._view(arguments), []
        signatures[kernel].add(signature := tuple(map(kernel.typeof_pyval, views)))
        for kind, view in zip(signature, views):  # as a launch does, empty arrays included
            launcher._prepare_args(kind, view, 0, [], parameters)
        ParamHolder(parameters)
        assert 8 * len(parameters) <= 4096  # all that an older GPU takes
        run(*arguments)
    return launch

compare_with_host(Kernels(*map(noting, signatures, KERNELS)), CPU)
numba.cuda.dispatcher.get_current_device = lambda: types.SimpleNamespace(compute_capability=(9, 0))
for kernel, [signature] in signatures.items():  # one serves every kind of search
    ptx, _ = source.cuda.compile_ptx(kernel.py_func, signature, cc=(9, 0))
    print(ptx.count(".visible .entry"), ".target sm_90" in ptx)
"""

SIMULATING = """
torch.cuda.device = contextlib.nullcontext
torch.cuda.current_stream = lambda: types.SimpleNamespace(cuda_stream=0)
source.cuda.external_stream, source._view = int, as_arrays
compare_with_host(source.KERNELS, CPU)
compare_with_host(source.EXACT_KERNELS, CPU, exact=True)

from mullzero.search import Prediction, SearchConfig, search
import emulation

def model(state, action):
    x = state[0] - 1
    return Prediction(state=(x,), value=x[:, 0], policy=x, reward=1 / x[:, 0])

emulation.KERNELS = source.KERNELS
with emulation.as_on_a_gpu():
    root = model((torch.tensor([[9.0], [3.0], [9.0]]),), None)
    try:
        search(model, root, SearchConfig(simulations=4), discount=1)
    except ValueError as error:
        print(error)
"""


def output_of(program, **variables):
    variables["PYTHONPATH"] = str(Path(__file__).parents[2] / "benchmarks/gpu")
    command = [sys.executable, "-P", "-c", PREAMBLE + program]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_each_kernel_compiles_to_ptx():
    assert output_of(COMPILING).splitlines() == ["1 True"] * 2


def test_the_simulator_grows_the_hosts_trees_and_stops_one_that_is_not_finite():
    """Discrete and continuous, Gumbel and pUCT, with proofs too: the trial at first use."""
    assert "infinity in the search of root 1" in output_of(SIMULATING, NUMBA_ENABLE_CUDASIM="1")
