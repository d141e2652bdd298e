"""The command and the reader, on kernels whose stacks are known from their source and from cuobjdump."""

import importlib.util
import json
import os
import random
import re
import shutil
import struct
import subprocess
import tracemalloc
from collections import Counter
from pathlib import Path

import pytest
import zstandard
from kernel_samples import FORMS, RESERVED, SAMPLES, sample
from support import whyoom

from whyoom import WhyoomError
from whyoom.cli.workflows.scan import scan
from whyoom.core import binaries
from whyoom.core.binaries.names import readable

MAGIC = bytes.fromhex("50ed55ba")
PTX = b""".version 8.0\r\n.target sm_75\r\n.func (.param .b32 out) ping(.param .b32 a);
.func pong() { .local .align 4 .b8 __local_depot0[30]; call.uni (r), ping, (a); }
.func (.param .b32 out) ping(.param .b32 a) { .local .align 4 .b8 __local_depot1[200]; call.uni\n pong, (); }
.func light() { .local .align 4 .b8 __local_depot2[100]; }
.visible .entry top() { .local .align 16 .b8 \t__local_depot3[4]; call light; call.uni (r), \n ping, (a); }
"""


@pytest.fixture
def read(tmp_path):
    def stacks(data, capability=(8, 6)):
        (tmp_path / "file").write_bytes(data)
        return list(binaries.stacks(str(tmp_path / "file"), capability))

    return stacks


def fatbin(payload, *, kind=2, flags=0, size=0, header=64):
    entry = struct.pack("<HHIQI8xI8xQ8xQ", kind, 0x101, header, len(payload), len(payload), 86, flags, size) + payload
    return MAGIC + struct.pack("<HHQ", 1, 16, len(entry)) + entry


def bare_cubin():
    return sample("plain")[sample("plain").index(b"\x7fELF", 1) :]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_storage(form):
    report = scan([str(SAMPLES / f"{form}.bin")], "rtx3080")
    rows = [(kernel.name, kernel.stack_bytes) for kernel in report.kernels]
    assert rows == [
        ("sparse::getIndicePairs<...>", 65536),
        ("caller", 1400 if form == "ptx" else 1408),
        ("no_stack", 0),
    ]
    assert report.kernels[0].reserved == report.findings[0].bytes == RESERVED
    data = sample(form)
    (flags,) = struct.unpack_from("<Q", data, data.index(MAGIC) + 16 + 40)
    assert flags & 0xA000 == {"plain": 0, "lz4": 0x2000, "zstd": 0x8000, "ptx": 0x8000}[form]


@pytest.mark.parametrize(
    ("card", "arch", "for_card"),
    [
        ((7, 5), "sm_75", True),
        ((8, 0), "sm_80", True),
        ((8, 9), "sm_86", True),
        ((12, 0), "compute_90", True),
        ((7, 0), "sm_75", False),
    ],
)
def test_the_code_that_the_driver_would_choose(read, card, arch, for_card):
    assert [(each.arch, each.for_card) for each in read(sample("zstd"), card)] == [(arch, for_card)] * 3


def test_bare_cubin_fatbin_and_ptx(read):
    assert read(bare_cubin()) == read(fatbin(bare_cubin()) + bytes(24)) == read(sample("plain"))
    assert read(PTX) == [("top", 234, "compute_75", True)]
    chain = b"".join(b".func f%d() { .local .b8 d[1]; call f%d; }" % (n, n + 1) for n in range(5000))
    assert read(PTX + chain + b".entry deep() { call f0; }")[1].size == 5000


def test_recursion_has_no_size(tmp_path):
    cubin = re.sub(rb"(?s)(\x04\x12\x08\0....)\x80\x05\0\0", lambda found: found[1] + b"\xff" * 4, bare_cubin())
    (tmp_path / "k.cubin").write_bytes(cubin)
    report = scan([str(tmp_path)], "rtx3080")
    assert (report.kernels[1].name, report.kernels[1].reserved) == ("caller", None)
    assert "recursive  caller" in str(report)


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_Z3add5Thing", "add"),
        ("_ZN2at6native49_GLOBAL__N__0123456789_0123456789_0123456789_0123L4fillIfEEvPT_", "at::native::fill<...>"),
        ("__nv_static_9__ab_cu_1__Z4stepPf", "step"),
        ("triton_poi_0", "triton_poi_0"),
        ("_ZN", "_ZN"),
    ],
)
def test_names(symbol, name):
    assert readable(symbol) == name


def test_packages_and_folders_through_the_command(tmp_path):
    package = tmp_path / "voxels"
    (package / "ops").mkdir(parents=True)
    (package / "__init__.py").write_text("raise SystemExit('imported')")
    (package / "ops/_C.cpython-311-x86_64-linux-gnu.so").write_bytes(sample("lz4"))
    (package / "link.so.1").symlink_to("ops/_C.cpython-311-x86_64-linux-gnu.so")
    (package / "cut\x1b[2J.so").write_bytes(sample("plain")[:5000])
    (tmp_path / "voxels_cu120-1.dist-info").mkdir()
    (tmp_path / "voxels_cu120-1.dist-info/RECORD").write_text("voxels/link.so.1,,\n")
    (tmp_path / "voxels_cu120-1.dist-info/METADATA").write_text("Name: voxels-cu120\n")
    out, env = tmp_path / "out.json", {"PYTHONPATH": tmp_path}
    run = whyoom("scan", "voxels", "--gpu", "rtx3080", "--json", out, env=env)
    assert run.status == 0, run
    assert run.stdout.startswith("One launch can reserve 6.38 GiB on the RTX 3080")
    assert "spconv 2" in run.stdout and "Cannot scan" in run.stdout and "\x1b" not in run.stdout
    assert [kernel["stack_bytes"] for kernel in json.loads(out.read_text())["kernels"]] == [65536, 1408, 0]
    assert "already exists" in whyoom("scan", package, "--json", out).stderr
    for target in ("voxels.ops._C", "voxels-cu120"):
        assert whyoom("scan", target, "--gpu", "t4", "--json", out, "-f", env=env).status == 0
        assert json.loads(out.read_text())["kernels"][0]["reserved"] == 65536 * 40 * 1024


def test_nothing_to_find_and_wrong_calls(tmp_path):
    assert str(scan([str(tmp_path), "json"], "t4")).startswith("No CUDA kernels found.")
    os.mkfifo(tmp_path / "pipe")
    for target, reason in [
        ("no_such.thing", "not a file"),
        ("", "not a file"),
        (__file__, "not compiled"),
        (tmp_path / "pipe", "ordinary"),
    ]:
        with pytest.raises(WhyoomError, match=reason):
            scan([str(target)], "t4")


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"\x7fELF", "cut short"),
        (b"\x7fELF\x01\x01" + bytes(99), "64-bit"),
        (PTX[:-9], "cut short"),
        (b"// a C file\nint x;", "not PTX"),
        (fatbin(b"", header=0), "no sense"),
        (fatbin(b"x", flags=0x2000, size=1 << 60), "limits"),
        (fatbin(b"x", flags=0x2000, size=0), "damaged"),
        (fatbin(zstandard.compress(bytes(1 << 20)), flags=0x8000, size=10), "damaged"),
        (fatbin(zstandard.compress(bytes(1 << 24)), kind=1, flags=0x8000, size=1 << 24) * 20, "limits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(read, data, reason):
    with pytest.raises(WhyoomError, match=reason):
        read(data)


@pytest.mark.parametrize("form", FORMS)
def test_a_cut_library_is_never_read_as_whole(read, form):
    data = sample(form)
    for length in range(0, len(data), 97):
        with pytest.raises(WhyoomError):
            read(data[:length])


@pytest.mark.parametrize("rounds", [1000, pytest.param(5000, marks=pytest.mark.slow)])
def test_damage_gives_an_answer_or_a_refusal_in_little_memory(read, rounds):
    dice, outcomes = random.Random(rounds), Counter()
    originals = [*map(sample, FORMS), bare_cubin(), fatbin(PTX, kind=1), PTX]
    tracemalloc.start()
    try:
        for _ in range(rounds):
            data = bytearray(dice.choice(originals))
            for _ in range(dice.choice([1, 3, 30])):
                place = dice.randrange(len(data)) & ~dice.choice([0, 3])
                patch = dice.choice([b"\xff" * 8, b"\xff\xff", bytes(4), b"\xff\xff\xff\x7f", dice.randbytes(1)])
                data[place : place + len(patch)] = patch
            try:
                outcomes[bool([readable(each.symbol) for each in read(data)])] += 1
            except WhyoomError:
                outcomes["refused"] += 1
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()
    assert min(outcomes[True], outcomes["refused"]) > rounds / 10


def installed(package, pattern):
    spec = importlib.util.find_spec(package)
    found = sorted(Path(spec.origin).parent.glob(pattern)) if spec else []
    return str(found[0]) if found else pytest.skip(f"no {pattern} in {package}")


@pytest.mark.slow
def test_libtorch_in_bounded_memory():
    library = installed("torch", "lib/libtorch_cuda.so")
    tracemalloc.start()
    try:
        assert len(scan([library], "rtx3080").kernels) > 5000
        assert tracemalloc.get_traced_memory()[1] < 150 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cuobjdump"), reason="needs cuobjdump")
@pytest.mark.parametrize("where", [("torchvision", "_C*.so"), ("torch", "lib/libtorch_cuda.so")])
def test_against_cuobjdump(where):
    library = installed(*where)
    text = subprocess.run(["cuobjdump", "-res-usage", "-arch", "sm_86", library], capture_output=True, text=True).stdout
    parts = [part for part in text.split("Fatbin elf code") if "arch = sm_86" in part]
    expected = {
        (name, int(size)) for part in parts for name, size in re.findall(r"Function (\S+):\s+REG:\d+ STACK:(\d+)", part)
    }
    ours = {(each.symbol, each.size) for each in binaries.stacks(library, (8, 6)) if each.arch == "sm_86"}
    assert expected and ours == expected
