import os
from pathlib import Path

import numba
import pytest

from oddwatch.daemon.service.compiler import announcing, beating, ensure_cache


def test_a_compile_is_not_taken_for_a_wedged_loop():
    beats = []
    with beating(lambda: beats.append(1)):
        assert numba.njit(lambda x: x + 1)(1) == 2
    assert len(beats) > 10


@pytest.mark.parametrize("home_is_writable", [False, True])
def test_a_temporary_cache_is_the_last_resort(tmp_path, monkeypatch, home_is_writable):
    (blocked := tmp_path / "file").touch()  # not even root can make a folder under it
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(blocked / "chosen"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path if home_is_writable else blocked))
    ensure_cache(blocked / "__pycache__")
    assert Path(os.environ["NUMBA_CACHE_DIR"]).is_dir() != home_is_writable


def test_an_image_does_not_compile_again_into_its_empty_cache(tmp_path, monkeypatch):
    (built := tmp_path / "built").mkdir()
    (built / "loop.nbi").write_text("built")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    ensure_cache(in_image=built)
    assert (tmp_path / "cache/loop.nbi").read_text() == "built"


def test_a_long_wait_for_the_compiler_is_explained_once():
    told = []
    with announcing(told.append):
        assert not told
        numba.njit(lambda x: x + 1)(1)
    assert len(told) == 1
