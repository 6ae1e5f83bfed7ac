"""The directories of compiler and download caches, which a protected command may write to."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from probe_core.isolation.overlay import is_below

# For each cache: the variables that name its directory, and its default directories. Only directories that a library
# owns are listed. ~/.cache itself is not, since some trainings keep their checkpoints there.
_CACHES: tuple[tuple[tuple[str, ...], tuple[str, ...]], ...] = (
    (("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE"), ("{hugging_face}/hub",)),
    (("HF_DATASETS_CACHE",), ("{hugging_face}/datasets",)),
    (("HF_MODULES_CACHE", "HF_XET_CACHE"), ("{hugging_face}/modules", "{hugging_face}/xet")),
    (("MODELSCOPE_CACHE",), ("{cache}/modelscope/hub",)),
    (("TIKTOKEN_CACHE_DIR",), ("{temporary}/data-gym-cache",)),
    (("PYTORCH_KERNEL_CACHE_PATH",), ("{torch}/hub", "{cache}/torch/kernels")),
    (("TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR"), ("{cache}/torch_extensions",)),
    (("TRITON_CACHE_DIR",), ("{triton}/.triton",)),
    (("CUDA_CACHE_PATH", "CUPY_CACHE_DIR"), ("{home}/.nv", "{home}/.cupy")),
    (("NUMBA_CACHE_DIR",), ("{cache}/numba",)),
    (("ASCEND_CACHE_PATH", "ACL_OP_COMPILER_CACHE_DIR", "MS_COMPILER_CACHE_PATH"), ("{home}/atc_data",)),
    (("CCACHE_DIR", "PYTHONPYCACHEPREFIX"), ("{cache}/ccache", "{cache}/pip", "{cache}/uv")),
)


def get_cache_patterns(env: Mapping[str, str], working_directory: Path) -> Iterator[str]:
    """Yield a regular expression for each cache directory of a command with the environment `env`."""
    home = env.get("HOME") or str(Path.home())
    cache = env.get("XDG_CACHE_HOME") or f"{home}/.cache"
    roots = {
        "home": home,
        "cache": cache,
        "temporary": env.get("TMPDIR") or "/tmp",
        "hugging_face": env.get("HF_HOME") or f"{cache}/huggingface",
        "torch": env.get("TORCH_HOME") or f"{cache}/torch",
        "triton": env.get("TRITON_HOME") or home,
    }

    def resolve_directory(path: str) -> str:
        return os.path.realpath(working_directory / os.path.expanduser(path)).rstrip("/")

    user_directories = [resolve_directory(path) for path in (".", home, cache, roots["temporary"])]
    for variables, defaults in _CACHES:
        paths = [*filter(None, map(env.get, variables)), *(default.format(**roots) for default in defaults)]
        for directory in map(resolve_directory, paths):
            if not any(is_below(user_directory, directory) for user_directory in user_directories):
                yield re.escape(directory)
    yield re.escape(resolve_directory(roots["temporary"])) + "/torchinductor_[^/]+"
    # Python's and numba's caches for installed packages, and for this package in an editable installation.
    package_directory = re.escape(str(Path(__file__).parents[1]))
    yield rf"(.*/(site|dist)-packages|.*/lib/python3\.\d+|{package_directory})(/.*)?/__pycache__"
