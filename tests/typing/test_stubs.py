"""The generated stubs are fresh, and agree with the run time."""

from .checkers import ROOT, run_module


def test_the_stubs_are_fresh():
    done = run_module("stubs.signatures", "--check", cwd=ROOT)
    assert done.returncode == 0, done.stderr


def test_the_stubs_agree_with_the_run_time(without_plugin):
    modules = ["tydiff.tensor", "tydiff.creation", "tydiff.losses"]
    done = run_module(
        "mypy.stubtest", "--concise", "--mypy-config-file", without_plugin.config, *modules, cwd=without_plugin.home
    )
    assert done.returncode == 0, done.stdout + done.stderr
