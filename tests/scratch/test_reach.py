"""A job reaches its own processes, and what `--allow` names. All servers and terminals here are the test's own."""

import contextlib
import os
import select
import socket
import tty

import pytest
from scratch_jobs import under, web_server
from support import whyoom

REACHES = """
    import contextlib, ctypes, os, socket, struct, subprocess, sys
    tcp, udp, path, abstract, terminal = sys.argv[1:]
    libc, local = ctypes.CDLL(None), lambda port: ("127.0.0.1", int(port))
    for attempt in (
        lambda: socket.create_connection(local(tcp)),
        lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"p", local(udp)),
        lambda: socket.socket(type=socket.SOCK_DGRAM).sendmsg([b"m"], [], 0, local(udp)),
        lambda: socket.socket(socket.AF_UNIX).connect(path),
        lambda: socket.socket(socket.AF_UNIX).connect("\\0" + abstract),
        lambda: os.write(os.open(terminal, os.O_WRONLY | os.O_NOCTTY), b"p"),
        lambda: os.open(terminal, os.O_RDONLY),
    ):
        with contextlib.suppress(OSError):
            attempt(), print("reached")
    shell = f"echo -n s > /dev/tcp/127.0.0.1/{tcp}; echo -n s > /dev/udp/127.0.0.1/{udp}; echo -n s > {terminal}"
    subprocess.run(["/bin/bash", "-c", shell], env={})
    libc.connect(libc.socket(2, 1, 0), struct.pack("H", 2) + struct.pack("!H4B8x", int(tcp), 127, 0, 0, 1), 16)
    libc.write(libc.open(terminal.encode(), os.O_RDWR | os.O_NOCTTY), b"n", 1)
"""


def arrived(source, take):
    found = []
    while select.select([source], [], [], 0)[0]:
        found.append(take())
    return found


@pytest.mark.parametrize(
    "options", [(), pytest.param(["--allow-writes"], marks=pytest.mark.slow)], ids=["", "allow-writes"]
)
def test_python_a_shell_and_native_code_reach_only_what_is_allowed(place, options):
    with contextlib.ExitStack() as stack:
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        path, name = str(place.home / "robot.sock"), f"robot-{os.getpid()}"
        unix, abstract = (
            stack.enter_context(socket.create_server(at, family=socket.AF_UNIX)) for at in (path, f"\0{name}")
        )
        master, slave = os.openpty()
        stack.callback(os.close, master), stack.callback(os.close, slave)
        tty.setraw(slave), os.chmod(terminal := os.ttyname(slave), 0o666)
        ports = [each.getsockname()[1] for each in (tcp, udp)]
        targets = [*(f"127.0.0.1:{port}" for port in ports), path, f"@{name}", terminal]

        def received():
            connections = [
                len(arrived(each, lambda each=each: each.accept()[0].close())) for each in (tcp, unix, abstract)
            ]
            return (
                connections,
                b"".join(arrived(udp, lambda: udp.recv(9))),
                b"".join(arrived(master, lambda: os.read(master, 9))),
            )

        run = place.simulate(REACHES, *options, args=[*ports, path, name, terminal])
        assert not run.lines and received() == ([0, 0, 0], b"", b""), run
        lines = (5, 6, 8, 9, 10)
        assert run.json["refused"] == [
            {"target": t, "where": f"train.py:{n}"} for t, n in zip(targets, lines, strict=True)
        ]

        allowing = [word for target in targets for word in ("--allow", target)]
        assert any(" ".join(allowing) in note for note in run.json["notes"])
        run = place.simulate(REACHES, *options, *allowing, args=[*ports, path, name, terminal])
        assert run.lines == ["reached"] * 7 and received() == ([3, 1, 1], b"pms", b"psn"), run
        assert run.json["refused"] == []


@under()
def test_device_that_is_only_read_is_listed_too(place):
    master, slave = os.openpty()
    run = place.simulate(f"open({os.ttyname(slave)!r}, 'rb')")
    assert run.json["refused"] == [{"target": os.ttyname(slave), "where": "train.py:1"}]
    os.close(master), os.close(slave)


def test_its_own_servers_and_terminals_need_no_option(place):
    script = """
        import multiprocessing, os, pty, socket, subprocess
        server = socket.create_server(("127.0.0.1", 0))
        print(subprocess.call(["bash", "-c", f"echo > /dev/tcp/localhost/{server.getsockname()[1]}"]))
        for address in ("own.sock", f"\\0own-{os.getpid()}"):
            with socket.create_server(address, family=socket.AF_UNIX):
                print(socket.socket(socket.AF_UNIX).connect_ex(address))
        with multiprocessing.get_context("fork").Manager() as manager:
            print(len(manager.list()))
        master, slave = pty.openpty()
        print(os.write(os.open(os.ttyname(slave), os.O_RDWR), b""))
    """
    run = place.simulate(script)
    assert run.lines == ["0"] * 5 and run.json["refused"] == [], run


@under()
def test_failure_after_a_refusal_is_ours_and_names_the_host(place):
    with web_server() as server:
        target = f"localhost:{server.server_port}"
        script = f"import urllib.request; print(urllib.request.urlopen('http://{target}').read())"
        run = place.simulate(script, no_proxy="*")
        doubt = run.json["doubts"][0]
        assert "whyoom kept the job from" in doubt["text"] and f"--allow {target}" in doubt["next"], run
        assert "Mend" not in run.stdout and not server.requests
        assert place.simulate(script, "--allow", "localhost", no_proxy="*").lines == ["b'weights'"]


@under()
def test_proxy_carries_only_what_is_allowed(place):
    script = """
        import urllib.error, urllib.request
        for port in (1, 2, 3):
            try: print(urllib.request.urlopen(f"http://127.0.0.2:{port}/").status)
            except urllib.error.HTTPError as error: print(error.code)
        for port in (2, 4):
            try: urllib.request.urlopen(f"https://127.0.0.2:{port}/")
            except urllib.error.URLError as error: print(str(error.reason).split()[3])
    """
    with web_server() as proxy:
        variables = {"http_proxy": proxy.url, "no_proxy": "", "NO_PROXY": "", "HF_ENDPOINT": "http://127.0.0.2:1"}
        run = place.simulate(script, "--allow", "127.0.0.2:2", https_proxy=proxy.url, **variables)
    assert run.lines == ["200", "200", "403", "501", "403"] and len(proxy.requests) == 3, run
    assert [each["target"] for each in run.json["refused"]] == ["127.0.0.2:3", "127.0.0.2:4"]


@under("overlay")
def test_git_cannot_push_to_a_host_that_is_open_for_downloads(place):
    with web_server() as hub:
        commit = "git -c user.name=a -c user.email=a@localhost commit --allow-empty -m a"
        script = f"import os; os.system('git init && {commit} && git push {hub.url}/me/model HEAD')"
        run = place.simulate(script, HF_ENDPOINT=hub.url, no_proxy="*")
    assert "no-push-in-a-simulation" in run.stderr and not hub.requests


@pytest.mark.parametrize("target", ["", "http://localhost", "localhost:http", "localhost:70000"])
def test_target_that_is_none(target):
    run = whyoom("simulate", "--allow", target, "train.py")
    assert run.status == 2 and "--allow takes HOST" in run.stderr
