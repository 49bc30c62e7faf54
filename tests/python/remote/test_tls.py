"""Certificates: making, serving, verifying and reloading them, from Python and through tensorctl."""

import hashlib
import os
import re
import signal
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensord

ROOT = Path(__file__).resolve().parents[3]
CLIENT = {"PYTHONPATH": str(Path(tensord.__file__).parents[1])}


def run(*command, **options):
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, text=True, timeout=120, check=False, **quiet, **options)


def openssl(*words):
    subprocess.run(["openssl", *words], check=True, capture_output=True)


def status(remote, address, ca, **variables):
    variables |= {"TENSORD_TOKEN": remote.token, "TENSORD_CA": str(ca)}
    return run(remote.build / "bin/tensorctl", "status", "--address", address, env=os.environ | variables)


def expect_accepted(remote, ca, address=None):
    address = address or remote.addresses["tls"]
    with remote.connect(address, ca=ca) as td:
        assert td.tensor(3).item() == 3
    assert "alice" in status(remote, address, ca).stdout


def expect_refused(remote, address, ca, code, words):
    with pytest.raises(tensord.Error, match=words) as caught:
        remote.connect(address, ca=ca)
    assert caught.value.code == code
    result = status(remote, address, ca)
    assert result.returncode == 1
    assert re.search(words, result.stdout)


def test_threads_send_and_receive_at_once(remote):
    def work(n):
        array = np.random.default_rng(n).integers(256, size=1 + n**8, dtype=np.uint8)
        return all(np.array_equal(td.tensor(array).numpy(), array) for _ in range(3))

    with remote.connect() as td, ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


def test_a_pinned_certificate_may_have_passed_through_windows(remote, tmp_path):
    other, _ = remote.certify("neighbour", "localhost")
    for index, text in enumerate(
        [remote.certificate.read_text(), other.read_text() + remote.certificate.read_text()]
    ):
        (tmp_path / f"{index}.pem").write_text(text, encoding="utf-8-sig", newline="\r\n")
        expect_accepted(remote, tmp_path / f"{index}.pem")


def test_the_variable_comes_before_the_systems_store(remote, monkeypatch):
    monkeypatch.setenv("TENSORD_CA", str(remote.certificate))
    remote.connect(ca=None).close()
    monkeypatch.delenv("TENSORD_CA")
    expect_refused(remote, remote.addresses["tls"], "", "unauthenticated", "not trusted by the system")
    monkeypatch.setenv("SSL_CERT_FILE", str(remote.certificate))
    expect_accepted(remote, "")
    stranger, _ = remote.certify("stranger", "localhost")
    expect_refused(remote, remote.addresses["tls"], stranger, "unauthenticated", "not trusted by .*stranger")


def test_mistakes_are_named(remote, tmp_path):
    tls, tcp, ca = remote.addresses["tls"], remote.addresses["tcp"], remote.certificate
    by_number = tls.replace("localhost", "127.0.0.1")
    expect_refused(remote, by_number, ca, "unauthenticated", 'not for the host "127.0.0.1"')
    expect_refused(remote, tls.replace("tls:", "tcp:"), ca, "protocol_error", "this port takes TLS")
    expect_refused(remote, tcp.replace("tcp:", "tls:"), ca, "protocol_error", "does not speak TLS")
    expect_refused(remote, tcp.replace("localhost", "0.0.0.0"), ca, "invalid_argument", "loopback only")
    expect_refused(remote, tls, tmp_path / "missing", "invalid_argument", "cannot read .*missing: No such")
    expect_refused(remote, tls, remote.key, "invalid_argument", "holds no certificate")
    with pytest.raises(tensord.Error, match="token"):
        remote.connect(token="")


def test_an_impostor_gets_no_token(remote):
    def pose():
        with pytest.raises(OSError), context.wrap_socket(server.accept()[0], server_side=True):
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*remote.certify("impostor", "localhost"))
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as pool:
        server.settimeout(60)
        poses = [pool.submit(pose) for _ in range(2)]
        address = f"tls://localhost:{server.getsockname()[1]}"
        expect_refused(remote, address, remote.certificate, "unauthenticated", "not trusted")
        assert [attempt.exception() for attempt in poses] == [None, None]


def test_the_wire_shows_no_token(remote, proxy_to):
    for kind in ("tcp", "tls"):
        proxy = proxy_to(remote.addresses[kind])
        remote.connect(proxy.address).close()
        assert (remote.token.encode() in proxy.uplink) == (kind == "tcp")


def test_a_reload_takes_a_good_certificate_and_no_bad_one(unstarted):
    def reload(certificate, key, words):
        remote.certificate.write_bytes(certificate.read_bytes())
        remote.key.write_bytes(key.read_bytes())
        remote.process.send_signal(signal.SIGHUP)
        assert words in remote.await_log("reloaded")

    with unstarted.running() as remote, remote.connect() as old:
        second, second_key = remote.certify("second", "127.0.0.1")
        third, _ = remote.certify("third", "localhost")
        by_number = remote.addresses["tls"].replace("localhost", "127.0.0.1")
        reload(second, second_key, "the flags")
        expect_refused(remote, remote.addresses["tls"], second, "unauthenticated", 'host "localhost"')
        reload(third, second_key, "does not match")
        expect_accepted(remote, second, by_number)
        assert old.tensor(1).item() == 1


def test_an_authoritys_certificate_works_until_it_expires(unstarted):
    folder, key = unstarted.folder, unstarted.key
    ca = ["-keyout", folder / "ca.key", "-out", folder / "ca.crt", "-subj", "/CN=lab"]
    openssl("req", "-x509", "-newkey", "ed25519", "-nodes", "-addext", "keyUsage=keyCertSign", *ca)
    openssl("req", "-new", "-key", key, "-subj", "/CN=daemon", "-out", folder / "request")
    (folder / "names").write_text("subjectAltName=DNS:localhost")
    sign = ["x509", "-req", "-in", folder / "request", "-CA", folder / "ca.crt", "-CAkey", folder / "ca.key"]
    sign += ["-extfile", folder / "names", "-out", unstarted.certificate, "-days"]
    openssl(*sign, "0")
    with unstarted.running() as remote:
        expect_refused(remote, remote.addresses["tls"], folder / "ca.crt", "unauthenticated", "has expired")
        remote.process.send_signal(signal.SIGHUP)
        assert "has expired" in remote.await_log("not reloaded")
        openssl(*sign, "1")
        remote.process.send_signal(signal.SIGHUP)
        remote.await_log("reloaded the flags")
        expect_accepted(remote, folder / "ca.crt")
        expect_accepted(remote, remote.certificate)


def test_the_daemon_names_what_is_wrong_with_its_files(unstarted):
    folder = unstarted.folder
    unstarted.certify("other", "localhost")
    openssl("pkey", "-in", unstarted.key, "-aes128", "-passout", "pass:secret", "-out", folder / "locked.key")
    openssl("genpkey", "-algorithm", "ed25519", "-out", folder / "edwards.key")
    daemon = [
        unstarted.command[0],
        "--device=cpu:0",
        f"--state-dir={folder}/state",
        "--config",
        folder / "ini",
    ]
    for settings, words in [
        ("", "needs both"),
        ("tls_certificate = daemon.crt", "needs both"),
        ("tls_certificate = daemon.crt\ntls_key = other.key", "does not match"),
        ("tls_certificate = daemon.crt\ntls_key = edwards.key", "does not match"),
        ("tls_certificate = daemon.crt\ntls_key = locked.key", "is encrypted"),
        ("tls_certificate = daemon.crt\ntls_key = missing", "missing: No such file"),
        ("tls_certificate = daemon.crt\ntls_key = daemon.crt", "holds no key"),
        ("tls_certificate = daemon.key\ntls_key = daemon.key", "holds no certificate"),
    ]:
        (folder / "ini").write_text(f"[daemon]\nlisten = tls://127.0.0.1:0\n{settings}\n")
        for result in (run(*daemon, "--check-config"), run(*daemon)):
            assert (result.returncode, words in result.stdout) == (2, True), result.stdout


def test_making_a_certificate_overwrites_nothing(build, tmp_path):
    def make(*words):
        return run(build / "bin/tensorctl", "certificate", *words, cwd=tmp_path)

    for wrong in (
        [],
        [""],
        ["lab:7443"],
        ["a,DNS:b"],
        ["0.0.0.0"],
        ["lab", "--days=0"],
        ["lab", "--days=1y"],
    ):
        assert make(*wrong).returncode == 2
    assert make("lab", "--tls-key=same", "--tls-certificate=same").returncode == 1
    assert not list(tmp_path.iterdir())

    said = make("lab", "::1").stdout
    certificate, key = tmp_path / "tensord.crt", tmp_path / "tensord.key"
    digest = hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate.read_text())).digest()
    assert digest.hex(":").upper() in said
    assert key.stat().st_mode & 0o777 == 0o600
    secret = key.read_text()
    assert "tensord.crt: File exists" in make("lab").stdout
    certificate.unlink()
    assert "tensord.key: File exists" in make("lab").stdout
    assert (list(tmp_path.iterdir()), key.read_text()) == ([key], secret)


ELSEWHERE = """
import os, select, socket, sys, numpy
for module, names in [
    (select, "poll epoll POLLIN"),
    (socket, "AF_UNIX MSG_DONTWAIT MSG_NOSIGNAL MSG_WAITALL SO_PEERCRED"),
    (socket, "TCP_KEEPIDLE TCP_KEEPINTVL TCP_KEEPCNT"),
    (os, "getuid geteuid eventfd fork register_at_fork sched_yield sched_getaffinity memfd_create O_CLOEXEC"),
]:
    for name in names.split():
        vars(module).pop(name, None)
import tensord
for address in sys.argv[1:]:
    try:
        with tensord.connect(address) as td:
            parameters, optimizer = {"w": numpy.ones(2, "f")}, {"kind": "sgd", "lr": 1}
            job = td.create_job(lambda p, x: td.ops.sum(p["w"] * x), parameters, optimizer)
            print(float(job.step(numpy.ones(2, "f"))), td.tensor(numpy.ones(1 << 20)).numpy().sum())
    except tensord.Error as error:
        print(error.code)
"""


def test_the_remote_path_needs_nothing_that_only_linux_has(remote):
    variables = {"TENSORD_TOKEN": remote.token, "TENSORD_CA": str(remote.certificate), "TENSORD_ADDRESS": ""}
    addresses = [remote.addresses[kind] for kind in ("tls", "tcp", "unix")]
    result = run(sys.executable, "-c", ELSEWHERE, *addresses, "", env=os.environ | CLIENT | variables)
    assert result.stdout.splitlines() == ["2.0 1048576.0", "2.0 1048576.0", "unsupported", "unavailable"]


def test_a_token_that_is_not_text_is_refused(remote):
    with pytest.raises(tensord.Error, match=r"token of type \w*Path, expected its text"):
        remote.connect(token=Path("alice.token"))


def test_no_time_to_connect_is_a_timeout(remote):
    with pytest.raises(tensord.Error, match="timed out connecting") as caught:
        remote.connect(timeout=0)
    assert caught.value.code == "deadline_exceeded"
