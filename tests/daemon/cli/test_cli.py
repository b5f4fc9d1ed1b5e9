import os
import re
import subprocess
import sys

import pytest

from oddwatch.daemon.cli import COMMANDS, command, main
from oddwatch.daemon.settings.loading import fields_of, flag


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], stderr=subprocess.PIPE, **options)


@pytest.mark.parametrize("arguments", [[], ["--help"]])
def test_help_lists_the_commands(arguments, capsys):
    assert main(arguments) == 0
    listed = {line.split()[0] for line in capsys.readouterr().out.splitlines() if line}
    assert listed >= set(COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_has_all_of_its_settings(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    text, module = capsys.readouterr().out, command(name)
    assert not re.search(r"^(|.*`.*):$", text, re.MULTILINE)  # a heading that is for no user
    for setting in fields_of(module.Settings):
        assert (
            setting.upper() if setting in getattr(module, "POSITIONAL", ()) else flag(setting)
        ) in text


def test_help_imports_nothing_heavy():
    code = """
import contextlib, sys
from oddwatch.daemon.cli import COMMANDS, main
main(["--help"])
assert "pydantic" not in sys.modules
for name in COMMANDS:
    with contextlib.suppress(SystemExit):
        main([name, "--help"])
heavy = {"numpy", "torch", "pyarrow", "rich", "kafka", "confluent_kafka"}
assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
"""
    assert python(code, stdout=subprocess.DEVNULL).stderr == b""


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out.startswith("oddwatch 0.")


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        (["repaly"], "there is no command repaly; did you mean replay?"),
        (["replay"], "the following arguments are required: FILE (see oddwatch replay --help)"),
        (["replay", "a\n\x1b[2J.csv"], r"there is no file a\n\x1b[2J.csv"),
    ],
)
def test_a_mistake_is_one_line_and_exit_code_2(arguments, line, capsys):
    assert main(arguments) == 2
    assert capsys.readouterr() == ("", f"oddwatch: {line}\n")


def test_ctrl_c_ends_quietly(monkeypatch, capsys):
    def interrupted(settings):
        raise KeyboardInterrupt

    monkeypatch.setattr(command("demo"), "main", interrupted)
    assert main(["demo"]) == 130
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("say", ["print('x')", "make_console().print('x')"])
def test_a_closed_pipe_ends_quietly(say):
    code = f"""
from oddwatch.daemon.cli import command, main
from oddwatch.daemon.alerts.terminal import make_console
command("demo").main = lambda settings: {say}
raise SystemExit(main(["demo"]))
"""
    reader, writer = os.pipe()
    os.close(reader)
    ended = python(code, stdout=writer)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (141, b"")


@pytest.mark.parametrize(("given", "used"), [(None, "1"), ("4", "4")])
def test_one_thread_unless_the_user_chose(given, used, monkeypatch):
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": given} if given else {})
    main(["--help"])
    assert os.environ["OMP_NUM_THREADS"] == used


def test_a_name_that_the_locale_cannot_spell_is_escaped(tmp_path):
    path = tmp_path / "history.csv"
    path.write_text("time,débit\n1,2.5\n2,3.5\n", "utf-8")
    code = f"import oddwatch.daemon.cli as c; c.main(['inspect', {str(path)!r}])"
    done = python(code, stdout=subprocess.PIPE, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.stderr, rb"d\xe9bit" in done.stdout) == (b"", True)
