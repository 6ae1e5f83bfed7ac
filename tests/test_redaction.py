"""Secrets are masked, and harmless values are not."""

import runpy
import shlex
import sys

import pytest

from probe_core.capture.launch import Command
from probe_core.job import as_job
from probe_core.redaction import find_secrets, redact_text
from probe_core.shapes.options import ShapeOptions
from probe_core.shapes.outputs import write_outputs

SECRET = "correcthorse42"


@pytest.mark.parametrize(
    "arguments",
    [
        "--hf-token {}",
        "--token={}",
        "--hub_token {}",
        "--apiKey {}",
        "--key {}",
        "-password {}",
        "+logger.wandb.api_key={}",
        "key={}",
        "--opts wandb.api_key {}",
        "bash -c 'cd x && HF_TOKEN={} python t.py'",
        """bash -c 'python t.py --password "{}"; echo done'""",
        "bash -c 'curl -u user:{} example.invalid'",
        """--config '{{"storage": {{"secret_key": "{}"}}}}'""",
        "--header 'Authorization: Bearer {}'",
        "--data https://{}@example.invalid/r.git",
        "--db=mysql://user:{}@example.invalid/db",
        "--cache redis://:{}@example.invalid",
        "--data 'https://example.invalid/d?part=1&access_token={}'",
        "--data 'https://example.invalid/d?sv=1&sig={}'",
        "--notify https://hooks.example.invalid/{}",
        "--notify https://example.invalid/open-apis/bot/v2/hook/{}",
    ],
)
def test_secret_argument_is_masked_without_its_name(arguments):
    command = Command(shlex.split(arguments.format(SECRET)))
    assert redact_text(f"rejected {SECRET}.", command) == "rejected <secret>."


@pytest.mark.parametrize(
    "name",
    [
        *("MYSQL_PWD", "PGPASSWORD", "GITHUB_PAT", "OBS_AK", "OBS_SK", "SLACK_WEBHOOK_URL", "HF_TOKEN", "SENTRY_DSN"),
        *("AWS_ACCESS_KEY_ID", "OPENAI_APIKEY", "DB_PASS", "REDIS_AUTH", "SESSION_COOKIE", "npm_config__authToken"),
    ],
)
def test_secret_variable_is_masked_whether_inherited_or_set_by_the_job(monkeypatch, name):
    job = as_job({"target": {"command": "a"}, "bench": {"command": "b", "env": {name: SECRET}}})
    assert job.without_secrets(f"got {SECRET}") == f"got <{name}>"
    assert redact_text(f"got {SECRET}") == f"got {SECRET}"
    monkeypatch.setenv(name, SECRET)
    assert redact_text(f"got {SECRET}") == f"got <{name}>"


@pytest.mark.parametrize(
    "value",
    [
        "hf_" + "abcdefgh" * 4,
        "ghp_" + "a1" * 18,
        "3f9a1c07be5d42e8a6f0b7c913d45e82a0c6f719",
        "q7Zp/Lm2Xv9+Rt4KbW8nYc3Hd6Js",
        "0b1e5c52-7a4d-4c1b-9f3e-2d8a6b7c9e10",
    ],
)
def test_job_variable_that_looks_like_a_credential_is_masked(value):
    assert value not in redact_text(f"got {value}", Command([], {"STORAGE": value}))


def test_encoded_secret_is_masked():
    command = Command(["--password", "p@ss\\word 1"])
    assert redact_text(r"'p@ss\\word 1' p%40ss%5Cword%201", command) == "'<secret>' <secret>"


def test_arguments_of_this_process_are_masked(monkeypatch):
    monkeypatch.setattr(sys, "orig_argv", ["python", "t.py", "--token", SECRET])
    assert redact_text(f"got {SECRET}") == "got <secret>"


@pytest.mark.parametrize(
    "template",
    ["{{'db_password': '{}'}}", "Namespace(hf_token='{}')", "api_key: {}", "GET https://u:{}@example.invalid/x"],
)
def test_secret_from_a_configuration_file_is_masked_by_its_context(template):
    assert SECRET not in redact_text(template.format(SECRET))


def test_harmless_values_are_not_masked():
    arguments = (
        "python /work/train.py --max-tokens 512 --max-new-tokens 2000000 --tokenizer gpt2 --tokenizer_name bert-base "
        "--pad-token endoftext --eos_token_id 151643 --label-key labels --token-file secrets/hf.txt --author somebody "
        "--use-auth-token --output-dir runs/first --key-dim 128 --ssh-key /home/user/.ssh/id_rsa --passes forward "
        "--repo ssh://builder@example.invalid/r.git --data https://example.invalid/d?split=train use_auth_token=true "
        "--token-pattern words --use-token train.py bash -c 'python t.py --token $HF_TOKEN'"
    )
    env = {
        "PWD": "/work/Project",
        "OLDPWD": "/work/Other",
        "TOKENIZERS_PARALLELISM": "false",
        "SSH_AUTH_SOCK": "/tmp/ssh-XXab12/agent.1",
        "GIT_AUTHOR_NAME": "somebody",
        "MODEL": "meta-llama/Llama-3-8B-Instruct",
        "ARCHITECTURE": "Qwen2VLForConditionalGeneration",
        "RUN": "gpt2_lr3e4_bs128_seed42_20270101",
        "GIT_COMMIT": "3f9a1c07be5d42e8a6f0b7c913d45e82a0c6f719",
        "PYTORCH_NPU_ALLOC_CONF": "expandable_segments:True",
    }
    command = Command(shlex.split(arguments), env)
    assert find_secrets(command) == find_secrets()
    text = f"{arguments}\n{env}\nKeyError: 'weight'\nMissing key(s): fc1.weight\nsorted(rows, key=lambda row: row[0])"
    text += "\nUnexpected key: layers.0.weight\nSyntaxError: invalid token: something\nKeyError: 'fc1'"
    text += "\nload(name, token=token)\nusage: t.py [--hf-token HF_TOKEN]\nkey_states: float32 past_key_values=cache0"
    assert redact_text(text, command) == text


def test_generated_shape_test_reads_secrets_from_the_environment(tmp_path, monkeypatch):
    arguments = ["bash", "-c", f"python t.py --token {SECRET} --max-tokens 512", "", "--login", "batterystaple"]
    write_outputs(Command(arguments, {"MY_PASSWORD": "batterystaple"}), tmp_path, ShapeOptions(), [])
    path = tmp_path / "test_shapes.py"
    assert SECRET not in path.read_text()
    assert "batterystaple" not in path.read_text()
    assert runpy.run_path(path)["SUBJECT"][2] == "python t.py --token REDACTED --max-tokens 512"
    monkeypatch.setenv("PROBE_SECRET_1", SECRET)
    monkeypatch.setenv("MY_PASSWORD", "batterystaple")
    assert runpy.run_path(path)["SUBJECT"] == arguments
