from importlib.metadata import version


def test_version_option_prints_the_installed_version(probe):
    process = probe("--version")
    assert (process.returncode, process.stdout) == (0, f"precision-probe {version('precision-probe')}\n")
