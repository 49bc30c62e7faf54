"""tensorctl's help and completion, and what it makes of hostile names."""

import csv
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from rig import eventually, level, line_job, refused
from terminal import Terminal

import tensord

COMPLETION = Path(__file__).resolve().parents[3] / "deploy/tensorctl.bash"
HOSTILE = '<script>"\\'
CONTROLS = ["\n", "\x1b[2J", "\x1b]0;title\x07", "\x9b31m", "\u202e", "\u2066", "\u2028"]
NAMES = [
    HOSTILE,
    "a$(touch made)`touch made`; touch made",
    'b it\'s "quoted"',
    "c!! * ~ $HOME {1,2} #'",
    "d:e=f@g 学習",
]

needs_checkout = pytest.mark.skipif(not COMPLETION.exists(), reason="a bundle has no deploy folder")


def is_text(output):
    return all(line.isprintable() for line in output.split("\n"))


def commands(server):
    page = server.tensorctl("--help").stdout
    return [name.split() for name in re.findall(r"^  ([a-z][a-z-]*(?: [a-z-]+)?) ", page, re.MULTILINE)]


def test_every_command_has_its_help_and_its_place_in_the_manual(server):
    manual = COMPLETION.parent.parent / "docs/tensorctl.md"
    assert len(commands(server)) > 20
    for words in commands(server):
        page = server.tensorctl(*words, "--help").stdout
        assert (
            page.startswith(f"Usage: tensorctl {' '.join(words)} ") and max(map(len, page.split("\n"))) <= 100
        )
        assert "--json" in page or not re.match("Show|List|Watch|Add up", page.split("\n")[1])
        assert not manual.exists() or words[0] in manual.read_text()
    assert server.tensorctl("help", "named", "list").stdout == server.tensorctl("named", "list", "-h").stdout
    assert "token revoke ID" in server.tensorctl("token", "--help").stdout


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        ("tpo", "top"),
        ("stats", "status"),
        ("Jobs", "jobs"),
        ("cert a", "certificate"),
        ("token lsit", "token list"),
        ("tokens list", "token list"),
        ("usage --snice 1d", "--since"),
        ("jobs -json", "--json"),
        ("frobnicate", None),
    ],
)
def test_a_typo_gets_the_nearest_word(server, words, meant):
    done = server.tensorctl(*words.split())
    assert done.returncode == 2 and re.findall(r'did you mean "(.*)"', done.stderr) == (
        [meant] if meant else []
    )


def test_names_with_controls_are_refused_and_never_echoed(lab):
    for control in CONTROLS:
        name = HOSTILE + control
        with refused("invalid_argument"):
            line_job(lab.admin, name=name)
        with refused("invalid_argument"):
            lab.admin.admin.create_token(name)
        with refused("invalid_argument"):
            tensord.connect(lab.server.address, name=name)
    name = HOSTILE + "".join(CONTROLS)
    attempts = [
        [name],
        [f"--{name}"],
        ["jobs", "--user", name],
        ["usage", "--user", name],
        ["usage", "--by", name],
    ]
    attempts += [
        ["status", "--address", f"unix:{name}"],
        ["certificate", "a", "--tls-certificate", f"/{name}/a"],
    ]
    attempts += [[*words, name] for words in commands(lab.server)]
    attempts += [[*words.split(), name, name] for words in ("download", "named share", "named publish")]
    for words in attempts:
        done = lab.server.tensorctl(*words)
        assert done.returncode in (1, 2) and not done.stdout and is_text(done.stderr), words


def test_a_hostile_name_is_text_in_every_listing(lab, monkeypatch):
    def run(*words):
        done = lab.server.tensorctl(*words)
        assert done.returncode == 0 and is_text(done.stdout), done
        return done.stdout

    with lab.user(HOSTILE) as td:
        job = td.create_job(
            lambda w, x, y: (td.ops.mean(w["w"] * x - y), {f"={HOSTILE}": td.ops.mean(x)}),
            {"w": 0.0},
            {"kind": "sgd", "lr": 0.25},
            name=HOSTILE,
        )
        float(job.step(*level(2)))
        td.publish(HOSTILE, job)
        assert (
            HOSTILE in run("token", "list")
            and json.loads(run("token", "list", "--json"))[0]["user"] == HOSTILE
        )
        monkeypatch.setenv("TENSORD_TOKEN", lab.token(HOSTILE))
        for words in (
            "status",
            "top --interval=0.1",
            "usage",
            "jobs",
            "named list",
            f"metrics {HOSTILE}",
            f"pause {HOSTILE}",
        ):
            assert HOSTILE in run(*words.split())
            assert HOSTILE in str(json.loads(run(*words.split(), "--json"))).replace("\\\\", "\\")
        assert list(csv.reader(run("usage", "--csv").splitlines()))[1][0] == HOSTILE
        assert next(csv.reader(run("metrics", HOSTILE, "--csv").splitlines()))[-1] == f"'={HOSTILE}"
    monkeypatch.delenv("TENSORD_TOKEN")
    assert json.loads(run("evict", HOSTILE, "--json"))["jobs"] == 0
    assert json.loads(run("token", "revoke", lab.admin.admin.tokens()[0].id, "--json")) == {"connections": 0}


@needs_checkout
def test_bash_completes_a_line_that_means_what_was_offered(lab, build, folder):
    for name in [*NAMES, "--address=nowhere"]:
        line_job(lab.admin, name=name).pause()
    (folder / "weights file").touch()
    # Enter prints the words that the shell has made of the line.
    (folder / "start").write_text(
        f"source {COMPLETION}; HISTFILE=; PS1='ready '\n"
        'tensorctl() { if [[ $1 == --complete ]]; then command tensorctl "$@"\n'
        "else printf '[%s]' \"$@\" end; fi; }"
    )
    cases = {f"pause {quote}{name[0]}\t": ["pause", name] for name in NAMES[1:] for quote in ("", "'", '"')}
    cases |= {
        f"pause {start}\t": ["pause", HOSTILE] for start in ("\\<", "'<", '"<', "'<script>", '"<script>')
    }
    cases |= {f"pause {start}\t": ["pause", NAMES[4]] for start in ("d:", "d:e=", "d:e=f@g\\ 学")}
    cases |= {
        "pause 'b it\t": ["pause", NAMES[2]],
        "pause -- -\t": ["pause", "--", "--address=nowhere"],
        "na\tpublish-\td\t": ["named", "publish-job", NAMES[4]],
        "help tok\tr\t": ["help", "token", "revoke"],
        "usage --si\t1d --by de\t--c\t": ["usage", "--since", "1d", "--by", "device", "--csv"],
        "usage --by=de\t": ["usage", "--by=device"],
        "download x wei\t": ["download", "x", "weights file"],
        "profile --trace wei\t": ["profile", "--trace", "weights file"],
        "named publish x y wei\t": ["named", "publish", "x", "y", "weights file"],
        "graph x --view k\t": ["graph", "x", "--view", "kernels"],
        "delete wei\t": ["delete", "wei"],
    }
    variables = {
        "PATH": f"{build.resolve() / 'bin'}:{os.environ['PATH']}",
        "TENSORD_ADDRESS": lab.server.address,
    }
    with Terminal(["bash", "--rcfile", "start", "-i"], folder, columns=200, **variables) as terminal:
        terminal.await_text("ready ")
        for keys, words in cases.items():
            terminal.type(f"tensorctl {keys}\n")
            assert terminal.await_text(r"\r(\[.*)\[end\].*ready ")[1] == "".join(
                f"[{word}]" for word in words
            ), keys
    assert not (folder / "made").exists()


@needs_checkout
def test_the_man_pages_are_current(build):
    subprocess.run(
        [COMPLETION.parent.parent / "scripts/generate-manuals", "--check", f"--build={build}"], check=True
    )


def test_resuming_a_job_that_nothing_feeds_fails_with_the_cause(server):
    with server.start() as td:
        float(line_job(td, name="fed").step(*level(8)))
    eventually(lambda: re.search(r"^fed +\S+ +paused +1 +- ", server.tensorctl("jobs").stdout, re.MULTILINE))
    done = server.tensorctl("resume", "fed")
    assert done.returncode == 1
    assert done.stdout.startswith("fed: paused at step 1: ") and "no client" in done.stdout
