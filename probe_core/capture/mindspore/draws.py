"""Makes two MindSpore runs on one kind of device draw the same random numbers."""

import mindspore

from probe_core.capture.interfaces import Args, Framework, Kwargs, Op, Site
from probe_core.capture.seeds import seed_global_generators


class SameDraws:
    def __init__(self, framework: Framework) -> None:
        """Seeds each generator from the rank. A seed that the script sets, earlier or later, takes precedence."""
        seed, _ = framework.ranks()
        with seed_global_generators(seed):
            mindspore.set_seed(seed + 1)  # its kernels take a seed of 0 as none

    def applies(self, site: Site, op: Op) -> bool:
        return False

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> object:
        return op.function(*args, **kwargs)
