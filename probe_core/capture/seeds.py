"""Seeds the global generators of Python and NumPy for `same_draws`, unless the script has already seeded them."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

_is_python_seeded = False


def track_python_seed() -> None:
    """Call at interpreter start: the state of `random` does not show whether its seed came from the script."""

    def track_calls(function: Callable[..., None]) -> Any:
        @functools.wraps(function)
        def tracked(*args: Any, **kwargs: Any) -> None:
            global _is_python_seeded
            function(*args, **kwargs)
            _is_python_seeded = (args[0] if args else kwargs.get("a", kwargs.get("state"))) is not None

        tracked.__qualname__ = function.__name__  # so that pickle finds it, as for a `worker_init_fn`
        return tracked

    random.seed, random.setstate = track_calls(random.seed), track_calls(random.setstate)


@contextlib.contextmanager
def seed_global_generators(seed: int) -> Iterator[None]:
    """Seed both generators with `seed`. On exit, restore each one that the script had seeded.

    The body seeds the framework, which may seed these generators again.
    """
    import numpy as np

    with contextlib.ExitStack() as restore:
        if _is_python_seeded:
            restore.callback(random.setstate, random.getstate())
        # `np.random.seed` discards the SeedSequence that the global generator was created from.
        if np.random.get_bit_generator()._seed_seq is None:  # type: ignore[attr-defined]
            restore.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        yield
