"""whyoom on a pseudo-terminal, whose screen a terminal emulator draws."""

import contextlib
import os
import select
import subprocess
import sys
import termios

import pyte
import pytest
from support import WHYOOM, wait_until, write

ROWS, COLUMNS = 24, 80
TAKE_TERMINAL = f"""
import fcntl, os, struct, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", {ROWS}, {COLUMNS}, 0, 0))
os.execv(sys.argv[1], sys.argv[1:])
"""


class Terminal:
    def __init__(self, folder, script):
        write(folder / "train.py", script)
        self.master, self.slave = os.openpty()
        self.screen = pyte.Screen(COLUMNS, ROWS)
        self._stream = pyte.ByteStream(self.screen)
        self.process = subprocess.Popen(
            [sys.executable, "-c", TAKE_TERMINAL, *WHYOOM, "simulate", "train.py"],
            cwd=folder,
            env=os.environ | {"TERM": "xterm"},
            start_new_session=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.slave),
        )

    def rows(self):
        while select.select([self.master], [], [], 0)[0]:
            self._stream.feed(os.read(self.master, 4096))
        return [row.rstrip() for row in self.screen.display]

    def wait_for(self, text):
        wait_until(lambda: any(text in row for row in self.rows()))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def status(self):
        wait_until(lambda: self.rows() and self.process.poll() is not None)
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda script: stack.enter_context(contextlib.closing(Terminal(tmp_path, script)))


def test_progress_line_keeps_clear_of_the_scripts_output_and_input(start):
    terminal = start("""
        import time
        from whyoom.core.capture.events import Phase
        from whyoom.runtime.process import session
        out = session.writer()
        out.write(Phase(out.now(), "rollout", True, "PPO"))
        for block in range(3):
            out.alloc(block, 0, 1 << 30, 0, 0, 0)
        out.free(0)
        out.alloc(3, 0, 1 << 29, 0, 0, 0)
        for number in range(40):
            print("line", end=" ", flush=True)
            time.sleep(0.02)
            print(number)
        print("hello", input("name? "))
    """)
    terminal.wait_for("name?")
    terminal.wait_for("needs 3.00 GiB so far")
    *output, progress = terminal.rows()
    assert output == [*(f"line {number}" for number in range(18, 40)), "name?"]
    assert progress.startswith("whyoom  0:")
    assert "rollout" in progress
    terminal.type("Ada\n")
    terminal.status()
    assert "hello Ada" in terminal.rows()
    assert not any(row.startswith("whyoom  0:") for row in terminal.rows())
    assert terminal.screen.margins in (None, (0, ROWS - 1))


def test_debugger_reads_the_terminal(start):
    terminal = start("answer = 6 * 7\nbreakpoint()\nprint('carried on')")
    terminal.wait_for("(Pdb)")
    terminal.type("p answer + 1000\n")
    terminal.wait_for("1042")
    terminal.type("c\n")
    terminal.wait_for("carried on")


def test_ctrl_c_ends_a_script_that_ignores_it_and_restores_the_terminal(start):
    terminal = start("""
        import signal, time, tty
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        tty.setcbreak(0)
        print("ready")
        time.sleep(100)
    """)
    terminal.wait_for("ready")
    assert not termios.tcgetattr(terminal.master)[3] & termios.ECHO
    terminal.type("\x03")
    assert terminal.status() == 130
    assert "interrupted" in " ".join(terminal.rows()).lower()
    assert termios.tcgetattr(terminal.master)[3] & termios.ECHO
