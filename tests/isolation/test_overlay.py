"""A protected command sees its own writes, and the real files do not change."""

import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from snapshots import snapshot_tree

from probe_core.errors import UsageError
from probe_core.isolation.architectures import SYSCALL_NUMBERS
from probe_core.isolation.input_log import find_changed_input
from probe_core.isolation.launcher import Protection, protect_command

FILE_OPERATIONS = Path(__file__).with_name("file_operations.py")


@pytest.mark.parametrize("seed", range(8))
def test_random_file_operations_give_the_results_of_the_real_file_system(run_protected, project, tmp_path, seed):
    (project / "absolute.log").unlink()
    command, before = [sys.executable, "-S", str(FILE_OPERATIONS), str(seed), "150"], snapshot_tree(project)
    reference_directory = shutil.copytree(project, tmp_path / "reference", symlinks=True)
    expected = subprocess.check_output(command, cwd=reference_directory, text=True)
    assert run_protected(command).stdout.splitlines() == expected.splitlines()
    assert snapshot_tree(project) == before != snapshot_tree(reference_directory)


def test_a_shell_script_and_its_programs_are_covered(run_protected, project, tmp_path):
    before = snapshot_tree(project)
    script = """
        set -e
        echo new | tee -a absolute.log > /dev/null; cat train.log
        cp -a output/checkpoint-8 output/checkpoint-2; rm -rf latest output/checkpoint-8; ls output
        mkdir -p work/deep; cd work/deep; /bin/pwd
        printf '#!/bin/sh\\ncat ../../output/checkpoint-2/state.json' > show.sh; chmod +x show.sh; ./show.sh
        sed -i s/old/edited/ ../../train.log; touch /proc/self/cwd/../../marker; echo; cat <(ls ../..) > /dev/stdout
    """
    output = run_protected(["bash", "-c", script]).stdout
    expected = f"old log,new,checkpoint-2,{project}/work/deep,state,absolute.log,marker,output,train.log,work"
    assert output.splitlines() == expected.split(",")
    assert snapshot_tree(project) == before
    assert (tmp_path / f"run/writes/target{project}/train.log").read_text() == "edited log\nnew\n"


def test_native_libraries_and_descriptors_are_covered(run_protected, project):
    sqlite3.connect(project / "runs.db").execute("create table runs (x)").connection.close()
    before = snapshot_tree(project)
    run_protected("""
        import mmap, os, sqlite3, tempfile
        with sqlite3.connect("runs.db") as database:
            database.execute("insert into runs values (1)")
        assert sqlite3.connect("runs.db").execute("select * from runs").fetchall() == [(1,)]
        with open("train.log", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
            memory[:3] = b"new"
        assert open("train.log").read() == "new log\\n"
        descriptor = os.open("latest/state.json", os.O_RDONLY)
        os.fchmod(descriptor, 0o600), os.utime(descriptor, (0, 0))
        with open(f"/proc/self/fd/{descriptor}", "w") as file:
            file.write("changed")
        with open("/dev/.." + os.path.abspath("latest/shards/0.bin"), "w") as file, tempfile.TemporaryFile(dir="."):
            file.write("changed")
        assert open("latest/state.json").read() == open("latest/shards/0.bin").read() == "changed"
    """)
    assert snapshot_tree(project) == before


def test_a_large_directory_is_listed_completely_while_it_changes(run_protected, project):
    (project / "data").mkdir()
    for index in range(3000):
        (project / f"data/sample-{index}").touch()
    output = run_protected("""
        import os
        count = 0
        for count, entry in enumerate(os.scandir("data"), 1):
            if entry.name.endswith("0"):
                os.unlink(entry.path)
        next(os.scandir("data"))
        print(count, len(os.listdir("data")), len([len(os.listdir("data")) for _ in zip(os.scandir("data"), "ab")]))
    """).stdout
    assert output.split() == ["3000", "2700", "2"]
    assert len(os.listdir(project / "data")) == 3000


def test_sockets_shared_memory_threads_and_child_processes_work(run_protected):
    name = f"/dev/shm/{uuid.uuid4().hex}"
    output = run_protected(f"""
        import multiprocessing, os, pathlib
        from concurrent.futures import ThreadPoolExecutor
        from multiprocessing import shared_memory
        with multiprocessing.Manager() as manager, multiprocessing.get_context("spawn").Pool(1) as pool:
            print(manager.list([1]).pop(), pool.apply(abs, [-2]))
        memory = shared_memory.SharedMemory(create=True, size=8)
        print(os.readlink(f"/proc/self/fd/{{memory._fd}}").startswith("/dev/shm/"))
        memory.unlink()
        os.mkdir({name!r})
        paths = [pathlib.Path({name!r}, str(index)) for index in range(200)]
        print(sum(ThreadPoolExecutor(8).map(lambda path: path.write_text("ab") and len(path.read_text()), paths)))
    """).stdout
    assert output.split() == ["1", "2", "True", "400"]
    assert not os.path.exists(name)


def test_a_checkpoint_in_shared_memory_is_redirected(run_protected):
    name = f"/dev/shm/{uuid.uuid4().hex}"
    output = run_protected(f"""
        import os, tempfile
        open("{name}.pt", "w").write("saved")
        descriptor, draft = tempfile.mkstemp(dir="/dev/shm")
        os.write(descriptor, b"renamed"), os.replace(draft, "{name}.safetensors")
        print(open("{name}.pt").read(), open("{name}.safetensors").read(), os.path.exists(draft))
    """).stdout
    assert output.split() == ["saved", "renamed", "False"]
    assert not os.path.exists(f"{name}.pt") and not os.path.exists(f"{name}.safetensors")


def test_a_directory_gets_a_new_modification_time_so_that_a_generated_module_is_imported(run_protected, project):
    (project / "existing.py").touch()
    os.utime(project, (1, 1))
    output = run_protected("""
        import os, subprocess, time, existing
        assert os.stat(os.getcwd()).st_mtime == 1
        with open("generated.py", "w") as file:
            file.write("print('imported')")
        import generated
        times = os.stat(os.getcwd()).st_mtime, int(subprocess.check_output(["stat", "-c", "%Y", "."]))
        assert all(abs(seconds - time.time()) < 3600 for seconds in times)
    """).stdout
    assert (output, project.stat().st_mtime) == ("imported\n", 1)


def test_caches_are_written_but_other_directories_beside_them_are_not(run_protected, project, tmp_path):
    (home := tmp_path / "home").mkdir()
    env = {"HOME": str(home), "TMPDIR": str(home), "TRITON_CACHE_DIR": "kernels", "NUMBA_CACHE_DIR": "."}
    env |= dict.fromkeys(["XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCHINDUCTOR_CACHE_DIR"], "")
    script = """
        set -e
        mkdir -p ~/.cache/huggingface/hub ~/.cache/my-model ~/torchinductor_user kernels ~/download/blobs
        echo a > ~/download/blobs/weights; mv ~/download ~/.cache/huggingface/hub/model
        touch ~/.cache/my-model/checkpoint ~/torchinductor_user/code kernels/binary beside-the-cache
    """
    run_protected(["bash", "-c", script], env)
    real_files = {str(path.relative_to(home)) for path in home.rglob("*") if path.is_file()}
    assert real_files == {".cache/huggingface/hub/model/blobs/weights", "torchinductor_user/code"}
    assert (project / "kernels/binary").exists() and not (project / "beside-the-cache").exists()


@pytest.mark.parametrize(
    ("settings", "expected_log"),
    [({"write_through": [Path("output")]}, "old log\n"), ({"env": {"PROBE_WRITE_THROUGH": "/"}}, "new\n")],
)
def test_listed_paths_are_written_through(run_protected, project, settings, expected_log):
    run_protected(["sh", "-c", "echo new > train.log; echo new > latest/state.json"], **settings)
    assert (project / "latest/state.json").read_text() == "new\n"
    assert (project / "train.log").read_text() == expected_log


def test_each_start_has_its_own_writes_and_cannot_see_the_directory_for_them(run_protected, project, tmp_path):
    for _ in range(2):
        assert run_protected(["sh", "-c", "cat train.log; echo new > train.log"]).stdout == "old log\n"
    assert run_protected(["ls", str(tmp_path / "run/writes")]).stdout.split() == ["target", "target-2"]
    assert sorted(os.listdir(tmp_path / "run/writes")) == ["target", "target-2"]


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -SEGV $$", -11), ("kill -9 $$", -9)])
def test_the_exit_status_is_the_commands(run_protected, script, status):
    assert run_protected(["sh", "-c", script], check=False).returncode == status


def test_a_missing_program_is_a_usage_error(run_protected, tmp_path):
    with pytest.raises(UsageError, match="cannot run pyhton"):
        run_protected(["pyhton"])
    assert not (tmp_path / "run").exists()


def test_a_command_that_cannot_be_traced_is_not_started(run_protected, project):
    """A process has at most one tracer, so a supervisor inside a protected command cannot attach."""
    with protect_command(["sh", "-c", "echo started"], os.environ, project, Protection(project, "inner"), []) as argv:
        completed = run_protected(argv, check=False)
    assert (completed.returncode, completed.stdout) == (126, "")
    assert "PROBE_WRITE_THROUGH=/" in completed.stderr


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_the_command_ends_with_its_supervisor(project, tmp_path, signal_number):
    before = snapshot_tree(project)
    argv = ["sh", "-c", "rm -r output; setsid sh -c 'echo writing; while :; do echo new > train.log; done' & wait"]
    with protect_command(argv, os.environ, project, Protection(tmp_path / "run", "target"), []) as wrapped:
        with subprocess.Popen(wrapped, cwd=project, stdout=subprocess.PIPE) as supervisor:
            assert supervisor.stdout.readline() == b"writing\n"
            supervisor.send_signal(signal_number)
            assert supervisor.stdout.read() == b""  # the pipe closes when the last process that holds it has ended
        assert supervisor.returncode == -signal_number
    assert snapshot_tree(project) == before


@pytest.mark.parametrize(
    ("change", "changed_name"),
    [
        ("echo other > output/checkpoint-8/state.json", "output/checkpoint-8/state.json"),
        ("touch override.json", "override.json"),
        ("touch output/checkpoint-9", "output"),
        ("ln -sfn output latest", "latest"),
        ("echo other > train.log; touch unrelated", None),
    ],
)
def test_a_change_to_any_input_is_detected(run_protected, project, tmp_path, change, changed_name):
    log = tmp_path / "inputs"
    run_protected(["sh", "-c", "cat latest/state.json override.json; ls output; touch written"], input_log=log)
    assert find_changed_input(log) is None
    subprocess.run(["sh", "-c", change], cwd=project, check=True)
    assert find_changed_input(log) == (changed_name and str(project / changed_name))


@pytest.mark.parametrize(
    ("column", "header"), [(0, "x86_64-linux-gnu/asm/unistd_64.h"), (1, "asm-generic/unistd.h")], ids=["x86", "arm"]
)
def test_the_system_call_numbers_are_those_of_the_kernel_headers(column, header):
    if not (path := Path("/usr/include", header)).exists():
        pytest.skip(f"{path} is not installed")
    numbers = {name: int(number) for name, number in re.findall(r"#define __NR(?:3264)?_(\w+) (\d+)", path.read_text())}
    numbers.setdefault("newfstatat", numbers.get("fstatat"))
    assert {name: row[column] for name, row in SYSCALL_NUMBERS.items()} == {
        name: numbers.get(name) for name in SYSCALL_NUMBERS
    }
