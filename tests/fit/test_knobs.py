"""--set reaches each kind of knob, in every process, and refuses one that the script never reaches."""

import pytest
from support import simulate, write

from whyoom import WhyoomError
from whyoom.core.changes import Change, with_flags

LIBRARY = """
    class Config:
        def __init__(self):
            self.rows = None

        def training(self, *, rows=0, rate=0.1):
            self.rows = rows
            return self

    def make(kind, count=1):
        return count
"""
SCRIPT = """
    import argparse, dataclasses, multiprocessing, os
    from library import Config, make

    @dataclasses.dataclass
    class Agent:
        width: int = 2

    class Child(Agent):
        pass

    def work(depth=3):
        print("worker", depth, Agent().width, os.getenv("SIDE"))

    if __name__ == "__main__":
        parser = argparse.ArgumentParser()
        parser.add_argument("--rows", type=int, default=4)
        parser.add_argument("keys", nargs="*")
        flags = parser.parse_known_args()[0]
        os.environ["SIDE"] = os.environ.get("SIDE", "5")
        dict(os.environ)
        print("main", Agent(6).width, Child().width, make("a", 7), Config().training(rate=1).rows, vars(flags))
        worker = multiprocessing.get_context("spawn").Process(target=work)
        worker.start()
        worker.join()
"""


def run(folder, *settings, **how):
    write(folder / "library.py", LIBRARY)
    return simulate(folder, SCRIPT, *[word for each in settings for word in ("--set", each)], **how)


def test_every_kind_of_knob(tmp_path):
    knobs = "Agent.width=20 make.count=70 Config.rows=80 work.depth=30 env:SIDE=50 arg:--rows=40 arg:algo.size=9"
    done = run(tmp_path, *knobs.split(), args=["--rows", "1"])
    assert "main 20 20 70 80 {'rows': 40, 'keys': ['algo.size=9']}" in done.stdout, done
    assert "worker 30 20 50" in done.stdout, done


def test_a_method_by_its_own_name(tmp_path):
    assert "main 6 2 7 81 " in run(tmp_path, "training.rows=81").stdout


def test_unchanged_runs_list_their_knobs(tmp_path):
    knobs = {knob["knob"]: knob["value"] for knob in run(tmp_path).json["knobs"]}
    assert knobs == {"arg:--rows": 4, "env:SIDE": 5}


@pytest.mark.parametrize(
    ("knob", "hint"),
    [("Agent.widht", "env:SIDE"), ("Nobody.width", "--rows"), ("env:SIDES", "env:SIDE?"), ("arg:--cols", "--rows")],
)
def test_a_knob_that_is_never_reached(tmp_path, knob, hint):
    done = run(tmp_path, f"{knob}=1")
    assert done.status == 2 and f"never reached the knob {knob}" in done.stderr and hint in done.stderr, done


def test_flags_for_scripts_without_argparse(tmp_path):
    assert simulate(tmp_path, "print('hello')", "--set", "arg:--rows=1").status == 2
    assert "['--rows', '1']" in simulate(tmp_path, "import sys; print(sys.argv[1:])", "--set", "arg:--rows=1").stdout


@pytest.mark.parametrize("text", ["batch_size=1", "PPO.batch_size", "--rows=1", "what:x=1", "env:=1", "chunk:net=0"])
def test_what_is_not_a_change(text):
    with pytest.raises(WhyoomError, match=r"like|Give|Did you mean"):
        Change.parse(text)


def test_flags_are_replaced_where_they_stand():
    changes = [Change("arg:--a", "1"), Change("arg:--b", "2"), Change("arg:c.d", "3"), Change("arg:--e", "4")]
    given = ["train.py", "--a=0", "--b", "0", "c.d=0", "rest"]
    assert with_flags(given, changes) == ["train.py", "--a=1", "--b", "2", "c.d=3", "rest", "--e=4"]
