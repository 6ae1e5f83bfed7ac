"""The relative paths that each command writes in its output directory. No other path is ever deleted."""

import re


def _compile_any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns))


_REPORT = r"result\.json|report\.html"
_CASE = r"[^/]+/[^/]*[0-9a-f]{12}(\.case\.json|\.[a-z]+\d+\.npy|\.prototxt|_data\d+_(input|output))"
_SHAPES = r"shapes\.(parquet|json)|shapes_specs\.py|test_shapes\.py"
_STEP = r"step\d+/rank\d+/(\w+\.(json|parquet|msgpack)|tensors/\w+\.npy)"

COMMAND_FILES = {
    "replay": _compile_any(_REPORT, r"replay\.parquet"),
    "compare": _compile_any(_REPORT, r"compare\.(parquet|csv|xlsx)", r"data_mapping\.yaml"),
    "free_benchmark": _compile_any(_REPORT, r"free_benchmark\.parquet"),
    "shapes": _compile_any(_REPORT, _SHAPES, r"paddle/.+\.py"),
    "cases": _compile_any(_REPORT, r"cases\.parquet", r"junit\.xml"),
    "cases-make": _compile_any(_CASE),
    "fix": _compile_any(r"fix\.(json|parquet)", r"(target|bench)\.log"),
}
JOB_DUMP_FILES = re.compile(rf"(target|bench)/((aligned/)?{_STEP}|graph/rank_\d+/.+)")
JOB_FILES = _compile_any(
    JOB_DUMP_FILES.pattern,
    _REPORT,
    _SHAPES,
    r"(compare|replay|nonfinite|free_benchmark)\.parquet",
    r"logs/[^/]+\.(log|json)",
    rf"cases/{_CASE}",
    r"reproducers/\d+-[^/]+/(reproduce\.py|data\.npz|call\.case\.json|call\.[a-z]+\d+\.npy)",
)
