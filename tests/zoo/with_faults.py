"""Run a script with a faulty backward kernel and faulty optimizer kernels: `python with_faults.py SCRIPT ARGS...`."""

import runpy
import sys

import standin


def run_fused_adamw(native_kernel, *args, lr, **kwargs):
    return native_kernel(*args, lr=2 * lr, **kwargs)


standin.replace("silu_backward", lambda native_kernel, gradient, x: 1.2 * native_kernel(gradient, x))
standin.replace("addcdiv_", lambda native_kernel, x, a, b, *, value=1: native_kernel(x, a, b, value=2 * value))
standin.replace("_fused_adamw_", run_fused_adamw)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
