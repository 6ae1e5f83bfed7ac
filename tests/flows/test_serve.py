"""`probe serve`: the real server, its UI in Chromium, its schedule, and three nights in a row."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import httpx
import psutil
import pytest
import yaml

from probe_core import examples

pytestmark = pytest.mark.slow


class RetryingClient(httpx.Client):
    """Asks again while SQLite is busy, as Prefect's own client does."""

    def send(self, *args, **options):
        while (response := super().send(*args, **options)).status_code == 503:
            time.sleep(0.5)
        return response


@pytest.fixture(scope="module")
def served(tmp_path_factory, prefect_home, until, gone):
    (prefect_home / "prefect.db").touch()
    (prefect_home / "prefect.db").chmod(0o644)
    folder = tmp_path_factory.mktemp("site")
    jobs, log = examples.copy_to(folder / "jobs"), folder / "serve.log"
    (jobs / "demo.yaml").write_text((jobs / "demo.yaml").read_text() + "checks: [compare]\n")
    command = ["probe", "serve", "--port", "0", "--cron", "0 3 29 2 *", "--timezone", "Asia/Shanghai"]
    with log.open("w") as output, subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as serve:
        try:
            until(lambda: "ready" in log.read_text() or serve.poll() is not None)
            url = re.search(r"UI is at (\S+)", log.read_text())[1]
            password = (prefect_home / "probe-server-password").read_text().strip()
            headers = {"authorization": f"Basic {base64.b64encode(password.encode()).decode()}"}
            with RetryingClient(base_url=f"{url}/api", headers=headers, trust_env=False, timeout=60) as api:
                yield SimpleNamespace(
                    url=url, api=api, jobs=jobs, runs=folder / "probe-runs", pid=serve.pid, password=password, log=log
                )
            family = psutil.Process(serve.pid).children(recursive=True)
        finally:
            serve.terminate()
    assert until(lambda: gone(family), 30)


def deployment(served, name):
    return next(found for found in served.api.post("/deployments/filter").json() if found["name"] == name)


def trigger(served, name, **parameters):
    path = f"/deployments/{deployment(served, name)['id']}/create_flow_run"
    return served.api.post(path, json={"parameters": parameters, "state": {"type": "SCHEDULED"}})


def started(served, name, **parameters):
    response = trigger(served, name, **parameters)
    assert response.is_success, response.text
    return response.json()["id"]


def ended(served, until, run):
    def state():
        found = served.api.get(f"/flow_runs/{run}").json()["state"]
        return found["type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and found

    return until(state)


def test_a_person_runs_a_job_from_the_ui_and_reads_the_culprit(served, until):
    from playwright.sync_api import expect, sync_playwright

    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[only_loopback])
        page = browser.new_page()
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        page.goto(served.url)
        page.locator("input[type=password]").fill(served.password)
        page.get_by_role("button", name="Login").click()
        expect(page.locator("input[type=password]")).to_be_hidden()
        page.goto(f"{served.url}/deployments/deployment/{deployment(served, 'on-demand')['id']}/run")
        expect(page.get_by_text("The name of a file in the jobs folder")).to_be_visible()
        page.get_by_role("textbox", name="Job").fill("demo")
        with page.expect_response("**/create_flow_run") as created:
            page.get_by_role("button", name="Submit").click()
        run = created.value.json()["id"]
        assert ended(served, until, run)["message"] == "fail: aten.tanh.default in gate"

        page.goto(f"{served.url}/runs/flow-run/{run}?tab=Artifacts")
        page.get_by_text("demo-summary").first.click()
        expect(page.locator("code", has_text="aten.tanh.default in gate").first).to_be_visible()
        browser.close()

    artifacts = served.api.post("/artifacts/filter", json={"flow_runs": {"id": {"any_": [run]}}}).json()
    by_type = {artifact["type"]: artifact["data"] for artifact in artifacts}
    assert by_type["progress"] == 100
    assert json.loads(by_type["table"])[0]["module"] == "gate"

    night = next(served.runs.glob(f"demo-*-{run[-8:]}")).name
    same = started(served, "stored-dumps", target=f"{night}/bench", bench=f"{night}/bench")
    assert ended(served, until, same)["type"] == "COMPLETED"


def test_data_needs_the_generated_password_and_files_are_private(served, prefect_home):
    for path in ("/artifacts/filter", "/logs/filter", "/task_runs/filter"):
        assert httpx.post(f"{served.url}/api{path}", trust_env=False).status_code == 401
        assert served.api.post(path).status_code == 200
    names = ["probe-server-password", "probe-server.log", *(path.name for path in prefect_home.glob("prefect.db*"))]
    assert {(prefect_home / name).stat().st_mode & 0o777 for name in names} == {0o600}
    assert served.password not in served.log.read_text()


def test_printed_login_command_authorizes_the_prefect_cli(served, probe, until):
    login = re.search(r"for commands: (.+)", served.log.read_text())[1]
    env = os.environ | {"PREFECT_SERVER_ANALYTICS_ENABLED": "false", "DO_NOT_TRACK": "1"}
    command = f"{login}; prefect deployment run job-on-demand/on-demand --param job=missing"
    output = subprocess.run(["bash", "-c", command], env=env, capture_output=True, text=True, check=True).stdout
    assert "there is no job" in ended(served, until, re.search(r"UUID: (\S+)", output)[1])["message"]

    refused = probe("run", served.jobs / "demo.yaml", env=env | {"PREFECT_API_URL": f"{served.url}/api"})
    assert refused.returncode == 3
    assert login.partition(" PREFECT_API_URL")[0] in refused.stderr


def test_the_api_runs_no_program_and_serves_no_other_origin(served, until, tmp_path):
    assert served.api.get("/hello", headers={"origin": served.url}).status_code == 200
    assert served.api.post("/flows/", json={"name": "x"}, headers={"origin": "http://other.test"}).status_code == 403
    assert served.api.get("/hello", headers={"host": "other.test"}).status_code == 403
    for job in ("../job", str(tmp_path / "job.yaml"), {"target": {"command": "sh"}}):
        assert trigger(served, "on-demand", job=job).status_code == 409

    touch = f"touch {tmp_path / 'ran'}"
    edits = {
        "pull_steps": [{"prefect.deployments.steps.run_shell_script": {"script": touch}}],
        "job_variables": {"command": touch, "env": {"PROBE_JOBS": str(tmp_path)}},
    }
    served.api.patch(f"/deployments/{deployment(served, 'on-demand')['id']}", json=edits).raise_for_status()
    state = ended(served, until, started(served, "on-demand", job="missing"))
    assert state["message"] == "there is no job 'missing'; the jobs are demo"
    assert not (tmp_path / "ran").exists()


def test_a_cancelled_run_leaves_no_process(served, until, gone):
    hangs = {"target": {"command": ["sh", "-c", "setsid sleep 600 & touch started; wait"]}, "checks": "replay"}
    hangs["write_through"] = "started"
    (served.jobs / "hangs.yaml").write_text(yaml.safe_dump(hangs))
    before = psutil.Process(served.pid).children(recursive=True)
    run = started(served, "on-demand", job="hangs")
    until((served.jobs / "started").exists)
    family = [p for p in psutil.Process(served.pid).children(recursive=True) if p not in before]
    commands = {p: p.as_dict(["cmdline"], ad_value=[])["cmdline"] for p in family}  # a zombie has no command line
    family = [p for p in family if "resource_tracker" not in str(commands[p])]
    (served.jobs / "hangs.yaml").unlink()
    served.api.post(f"/flow_runs/{run}/set_state", json={"state": {"type": "CANCELLING"}}).raise_for_status()
    assert ended(served, until, run)["type"] == "CANCELLED"
    assert until(lambda: gone(family), 60)


@pytest.fixture
def webhook(served):
    """A local receiver, saved as a notification block. Gives the messages that it got."""
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever).start()
        program = f"""
import probe_tasks
from prefect.blocks.notifications import CustomWebhookNotificationBlock as Hook
message = {{"subject": "{{{{subject}}}}", "body": "{{{{body}}}}"}}
Hook(name="local", url="http://127.0.0.1:{receiver.server_port}", json_data=message).save("local", overwrite=True)
"""
        try:
            env = os.environ | {"PREFECT_API_URL": f"{served.url}/api", "PREFECT_API_AUTH_STRING": served.password}
            subprocess.run([sys.executable, "-c", program], env=env, check=True)
            yield received
        finally:
            receiver.shutdown()


def test_three_nights_the_first_of_them_by_the_schedule(served, until, webhook):
    def night(*arguments, threads=1):
        target = {"command": ["python", "train.py", *arguments], "env": {"OMP_NUM_THREADS": threads}}
        job = {"target": target, "bench": {"baseline": "last-pass"}, "checks": "compare", "keep": {"runs": 1}}
        (served.jobs / "model.yaml").write_text(yaml.safe_dump(job | {"notify": "custom-webhook/local"}))

    def latest():
        return json.loads(max(served.runs.glob("model-*/result.json")).read_text())

    def scheduled_runs():
        query = {"deployments": {"name": {"any_": ["nightly"]}}, "flow_runs": {"start_time": {"is_null_": False}}}
        return served.api.post("/flow_runs/filter", json=query).json()

    nightly = deployment(served, "nightly")
    assert nightly["schedules"][0]["schedule"]["timezone"] == "Asia/Shanghai"
    (served.jobs / "demo.yaml").rename(served.jobs / "demo.off")
    (served.jobs / "broken.yaml").write_text("targt: 1")
    night()
    soon = (datetime.now(ZoneInfo("Asia/Shanghai")) + timedelta(seconds=10)).timetuple()
    cron = {"cron": f"{soon.tm_min} {soon.tm_hour} {soon.tm_mday} * * {soon.tm_sec}", "timezone": "Asia/Shanghai"}
    served.api.patch(f"/deployments/{nightly['id']}", json={"schedules": [{"schedule": cron}]}).raise_for_status()
    (fired,) = until(scheduled_runs)
    assert fired["auto_scheduled"]
    assert "did not pass: broken" in ended(served, until, fired["id"])["message"]
    assert (latest()["verdict"], webhook) == ("pass", [])
    (served.jobs / "broken.yaml").unlink()

    night("--faulty-backend", threads=2)
    assert ended(served, until, started(served, "nightly"))["type"] == "FAILED"
    assert [(c["op"], c["status"]) for c in latest()["culprits"]] == [(examples.PLANTED, "new")]
    assert {"name": "OMP_NUM_THREADS", "before": "1", "after": "2"} in latest()["changes"]
    assert [message["subject"] for message in webhook] == ["model: fail (was pass)"]
    assert "new: aten.tanh.default in gate" in webhook[0]["body"]

    night()
    assert ended(served, until, started(served, "nightly"))["type"] == "COMPLETED"
    assert [culprit["op"] for culprit in latest()["fixed"]] == [examples.PLANTED]
    assert latest()["checks"]["compare"]["verdict"] == "pass"
    assert webhook[1]["subject"] == "model: pass (was fail)"
    assert [(run / "target").exists() for run in sorted(served.runs.glob("model-*"))] == [False, False, True]


@pytest.mark.parametrize(
    ("option", "message"), [(["--host", "0.0.0.0"], "set a password"), (["--timezone", "Mars/Base"], "timezone")]
)
def test_bad_options_start_no_server(probe, option, message):
    done = probe("serve", "--jobs", "no-such-folder", *option)  # the missing folder would stop it too
    assert done.returncode == 2
    assert message in done.stderr.lower()
