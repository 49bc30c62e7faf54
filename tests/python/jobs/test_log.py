"""The daemon's log, and the reload that changes its level."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from rig import Server, level, line_job, refused

import tensord

HOSTILE = '<3><script>"\\%s%n'


def fail_job(td, name):
    job = line_job(td, name=name)
    with refused("not_finite"):
        float(job.step(*level(float("inf"))))
    assert job.state == "failed"
    return job


@pytest.mark.parametrize("is_journal", [True, False])
def test_lines_have_priorities_only_in_the_journal(build, tmp_path, is_journal):
    (tmp_path / "config").write_text("[daemon]\nlisten = unix:missing/socket\n")
    command = [build / "bin/tensord", "--state-dir=state", "--check-config"]
    with (tmp_path / "log").open("w") as log:
        about = os.fstat(log.fileno()) if is_journal else tmp_path.stat()
        variables = os.environ | {"JOURNAL_STREAM": f"{about.st_dev}:{about.st_ino}"}
        for name in "config", "no\n<0>file":
            subprocess.run([*command, name], cwd=tmp_path, env=variables, stderr=log, check=False)
    lines = (tmp_path / "log").read_text().splitlines()
    starts = ["<4>warning: ", "<6>config", "<3>error: "]
    for line, start in zip(lines, starts, strict=True):
        assert line.startswith(start if is_journal else f"tensord: {start[3:]}")


def test_a_driver_that_does_not_start_is_a_warning(build, tmp_path):
    """The toolkit's stub can be loaded, and fails every call."""
    stub = Path("/usr/local/cuda/lib64/stubs/libcuda.so")
    if not stub.exists():
        pytest.skip("there is no CUDA toolkit")
    (tmp_path / "libcuda.so.1").symlink_to(stub)
    server = Server(build, "cpu:0", tmp_path)
    server.command.remove("--device=cpu:0")
    with server.start(wrapper=["env", f"LD_LIBRARY_PATH={tmp_path}:{stub.parent.parent}"]) as td:
        assert list(td.devices) == ["cpu:0"]
    server.stop()
    assert "warning: the GPUs are not served, though there is an NVIDIA driver: cuInit" in "".join(
        server.lines
    )


@pytest.mark.parametrize("lab", ["[daemon]\nlog_level = error"], indirect=True)
def test_a_reload_changes_the_level(lab):
    with lab.user("alice") as td:
        fail_job(td, "unheard")
        lab.config.write_text("[daemon]\nlog_level = warning")
        assert lab.admin.admin.reload() == []
        fail_job(td, "heard")
    lab.server.await_line("warning: job heard of alice has failed")
    assert [line.split()[1] for line in lab.server.lines] == ["ready", "reloaded", "warning:"]
    lab.config.write_text("[daemon]\nlog_level = debug")
    lab.admin.admin.reload()
    lab.user("bob").close()
    lab.server.await_line("of bob has left")


def test_a_reload_tells_its_caller_of_mistakes_and_of_what_needs_a_restart(lab):
    lab.config.write_text("[daemon]\nlog_level = loud")
    with refused("invalid_argument", "old settings stay: .*config:2: log_level: expected error, "):
        lab.admin.admin.reload()
    failed = lab.server.tensorctl("reload")
    assert (failed.returncode, failed.stdout) == (1, "") and "config:2: log_level" in failed.stderr

    lab.config.write_text("[daemon]\nstacking = off\ndrain_timeout = 1\n[user *]\nweight = 3")
    assert lab.admin.admin.reload() == ["stacking"]
    assert lab.admin.stats()["users"][0]["weight"] == 3
    assert lab.server.tensorctl("reload").stdout == "reloaded\nstacking has changed, which needs a restart\n"
    assert json.loads(lab.server.tensorctl("reload", "--json").stdout) == {"needs_restart": ["stacking"]}


@pytest.mark.parametrize("lab", ["[daemon]\nlog_level = debug"], indirect=True)
def test_users_text_stays_text_on_one_line(lab):
    with lab.user("alice") as td:
        fail_job(td, HOSTILE)
        for control in "\n", "\r", "\x1b[2J", "\x85":
            with refused("invalid_argument"):
                line_job(td, name=f"{HOSTILE}{control}forged")
            with refused("invalid_argument"):
                tensord.connect(td.address, name=f"{HOSTILE}{control}forged")
    lab.server.stop()
    assert any(f"warning: job {HOSTILE} of alice has failed" in line for line in lab.server.lines)
    assert all(line.startswith("tensord: ") and line[:-1].isprintable() for line in lab.server.lines)


@pytest.mark.parametrize("lab", ["[daemon]\nlog_level = debug"], indirect=True)
def test_a_client_cannot_flood_the_log_nor_crowd_out_other_lines(lab):
    attempts = 150
    for _ in range(attempts):
        with refused("unauthenticated"):
            tensord.connect(lab.server.address, token="wrong")
    with lab.user("alice") as td:
        fail_job(td, "heard")
    lab.server.await_line("job heard of alice has failed")
    assert 100 <= sum("turned away" in line for line in lab.server.lines) < attempts
