"""The manual: its steps for a lab, its configs, what it quotes, and the links between its pages."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import pytest
from manual import PAGES, ROOT, all_blocks, blocks_of, text_of

import tensord

AWAIT_READY = """
until grep -qs 'tensord: ready' tensord.log; do kill -0 $!; sleep 0.01; done
port=$(sed -n 's/.*listening on tls:.*://p' tensord.log)
"""

in_a_checkout = pytest.mark.skipif(
    not (ROOT / "CMakeLists.txt").exists(), reason="a bundle is not a checkout"
)


def as_commands(language, block):
    """What a reader does with the block, but on loopback and on the CPU."""
    block = block.replace("0.0.0.0:7443", "127.0.0.1:0").replace(":7443", ":$port")
    block = block.replace("gpu.example.org", "localhost")
    if language == "ini":
        return f"cat > lab.ini <<'END'\n{block}END\n"
    if language == "python":
        user = re.match(r"# As (\w+)", block)[1]
        return f"TENSORD_TOKEN=$(cat {user}.token) python - <<'END'\n{block}END\n"
    if "--config" in block:
        return block.replace("--config", "--device cpu:0 --cpu-threads 1 --config") + AWAIT_READY
    return block


def test_the_steps_set_up_a_lab(build, tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("lab"), ""
    for step, blocks in groupby(blocks_of("docs/lab.md", "sh", "ini", "python"), lambda block: block.heading):
        commands = "".join(as_commands(block.language, block.text) for block in blocks)
        script += f"(\n{commands})\n" if "as a user" in step else commands
    variables = os.environ | {
        "PATH": f"{build}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(Path(tensord.__file__).parents[1]),
    }
    options = {"cwd": folder, "env": variables, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(["sh", "-ec", script + "wait $!"], text=True, **options) as shell:
        try:
            printed = shell.communicate(timeout=120)[0]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0, (folder / "tensord.log").read_text()
    assert "I am alice\nThe answer is 5\n" in printed
    assert re.search(r"^search +2 ", printed, re.MULTILINE)
    assert "\nreloaded\n" in printed
    assert "1 job paused" in printed
    audited = map(json.loads, (folder / "state/audit.log").read_text().splitlines()[-2:])
    assert [(line["action"], line["outcome"]) for line in audited] == [
        ("token_revoke", "ok"),
        ("evict", "ok"),
    ]


def check_config(build, folder, config):
    (folder / "tensord.ini").write_text(config)
    command = [
        build / "bin/tensord",
        "--check-config=tensord.ini",
        "--state-dir=state",
        "--listen=unix:socket",
    ]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120, check=False)


@pytest.mark.parametrize(
    "config", [text_of("README.md", "ini"), text_of("docs/scaling.md", "ini")], ids=["readme", "scaling"]
)
def test_a_config_has_no_mistake(build, tmp_path, config):
    checked = check_config(build, tmp_path, config)
    assert checked.returncode == 0, checked.stderr


def test_a_mistake_in_a_config_is_reported_as_shown(build, tmp_path):
    config = text_of("docs/configuration.md", "ini").replace("24GiB", "24 gigs")
    assert check_config(build, tmp_path, config).stderr == text_of("docs/configuration.md", "text")


@in_a_checkout
def test_the_c_tour_builds_by_its_command(td, build, tmp_path):
    (tmp_path / "tour.c").write_text(text_of("docs/c-api.md", "c"))
    (tmp_path / "client").symlink_to(ROOT / "client")
    (tmp_path / "build").symlink_to(build)
    variables = os.environ | {"TENSORD_ADDRESS": td.address}
    command = ["sh", "-ec", text_of("docs/c-api.md", "sh")]
    printed = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True, timeout=120)
    assert printed == text_of("docs/c-api.md", "text")


@in_a_checkout
def test_the_lines_that_add_an_op_are_the_sources_own():
    assert text_of("docs/architecture.md", "c") in (ROOT / "graph/ops/pointwise_table.h").read_text()
    assert (
        text_of("docs/architecture.md", "python")
        in (ROOT / "tests/conformance/cases/products.py").read_text()
    )


def test_the_readme_states_the_version_of_the_daemon_and_the_client(td):
    version = td.stats()["version"]
    assert f"This is version {version}," in (ROOT / "README.md").read_text()
    assert f"tensord **{version}**" in (ROOT / "docs/compatibility.md").read_text()
    assert tensord.__version__ == version


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"\]\(.*?\)|[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@in_a_checkout
def test_every_link_leads_somewhere():
    dead = []
    for page in ROOT / "README.md", ROOT / "examples/README.md", *ROOT.glob("docs/*.md"):
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\(([^:#)]*)(?:#([^)]*))?\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                dead.append(f"{page.name}: {path}#{anchor}")
    assert not dead


def languages_that_tests_take():
    """Pairs of a page and a language."""
    taken = set()
    for source in *ROOT.glob("tests/**/*.py"), *ROOT.glob("tests/**/CMakeLists.txt"):
        for arguments in re.findall(r"\b(?:blocks_of|text_of|extract_blocks)\(([^)]*)\)", source.read_text()):
            page, *languages = re.findall(r"[\w./-]+", arguments) or [""]
            taken |= {(page, language) for language in languages}
    return taken


@in_a_checkout
def test_every_block_is_run_or_says_why_not():
    taken = languages_that_tests_take()
    neither = [
        f"{page}:{block.line}"
        for page in PAGES
        for block in all_blocks((ROOT / page).read_text())
        if not block.excused and (page, block.language) not in taken
    ]
    assert not neither, "Run each, or put <!-- Not run: REASON --> above it. tests/manual.py says how."


def test_a_reason_covers_only_what_it_says():
    markdown = (
        "# A\n\n<!-- Not run: why -->\n\n    one\n\n    more\n\nText\n\n    two\n\n```sh\n# three\n```\n"
    )
    assert [(block.line, block.language, block.excused) for block in all_blocks(markdown)] == [
        (3, None, True),
        (11, None, False),
        (13, "sh", False),
    ]
    markdown += "\n<!-- No indented block is run: why -->\n"
    assert [block.excused for block in all_blocks(markdown)] == [True, True, False]
