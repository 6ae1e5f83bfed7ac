"""The PyTorch adapter."""

from probe_core.capture.versions import require_supported_version

require_supported_version("torch")
