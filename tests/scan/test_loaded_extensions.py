"""What a run says about the libraries that its script loads."""

import os
import sys

import pytest
import support
from analysis.scripted import Job
from kernel_samples import RESERVED, sample

from whyoom.analysis import analyse
from whyoom.core.capture import events as ev
from whyoom.core.capture.reader import read
from whyoom.core.units import GIB, MIB

linux = pytest.mark.skipif(sys.platform != "linux", reason="loads ELF libraries")


def job(tensors, *, stacks=(65536,), measured=0, refused=False):
    made = Job()
    for stack in stacks:
        made.add(ev.KernelStack, "/x/ops.so", f"k{stack}", stack, [0], "/job/train.py:2")
    made.context(256 * MIB)
    if measured:
        made.add(ev.Outside, 0, "other", measured, 0, "measured", made.site("op"))
    if refused:
        made.refuse(tensors)
    else:
        made.alloc(tensors)
    return made


def recorded(made, status=0):
    capture = made.capture(outcome=("exited", status))
    object.__setattr__(capture.header, "source", "record")
    return analyse(capture)


def stack_finding(report):
    return next((each for each in report.findings if each.cause == "kernel-stack"), None)


def test_a_stack_that_would_not_fit_rules_out_fits():
    report = job(5 * GIB).report()
    assert (report.verdict, report.findings[0].cause) == ("unknown", "kernel-stack")
    assert (report.findings[0].bytes, report.findings[0].where) == (RESERVED, "train.py:2")
    assert "k65536 in ops.so" in report.reason


def test_a_stack_that_fits_or_is_not_the_trouble_is_only_mentioned():
    report = job(GIB).report()
    assert report.verdict == "fits" and stack_finding(report).basis == "assumed"
    report = job(12 * GIB).report()
    assert report.verdict == "oom" and stack_finding(report) in report.findings[1:]
    assert not stack_finding(job(GIB, stacks=[5000]).report())


def test_cards_are_named_with_room_for_their_own_stacks():
    cards = job(4 * GIB).report(80 * GIB, card_was_chosen=False).fits_on
    assert "t4" in cards and "rtx3080" not in cards


def test_a_recording_names_the_stack_that_it_measured():
    report = recorded(job(5 * GIB, stacks=[131072, 65536, 8192], measured=RESERVED - 100 * MIB, refused=True), status=1)
    main = report.findings[0]
    assert (report.verdict, main.cause, main.bytes, main.basis) == ("oom", "kernel-stack", RESERVED, "measured")


def test_a_recording_does_not_blame_a_stack_that_it_did_not_measure():
    assert recorded(job(5 * GIB)).verdict == "fits"
    report = recorded(job(5 * GIB, stacks=[8192], measured=6 * GIB, refused=True), status=1)
    assert report.findings[0].cause == "outside-allocator"


def run(folder, script, *options, **env):
    """Without torch, which keeps it quick. Returns the facts about stacks, and the doubts that rule out "fits"."""
    env |= {"XDG_CACHE_HOME": folder.parent / f"{folder.name}-cache", "PYTHONPATH": folder / "site-packages"}
    done = support.simulate(folder, script, "--gpu", "rtx3080", "-o", folder / "run", "-f", *options, env=env)
    assert done.json and done.json["ending"] == "finished", done
    events = [event for _, stretch in read(str(folder / "run")).stretches for event in stretch]
    facts = [event._asdict() for event in events if isinstance(event, ev.KernelStack)]
    return facts, " ".join(event.text for event in events if isinstance(event, ev.Doubt))


@linux
def test_loads_are_noticed_and_cached(tmp_path):
    for name in ("libops.so", "extension.so", "libcudnn_ops.so.9"):
        (tmp_path / name).write_bytes(sample("zstd"))
    script = """
        import ctypes
        ctypes.CDLL("./libops.so")
        ctypes.cdll.LoadLibrary("./libcudnn_ops.so.9")
        try:
            import extension
        except ImportError:
            pass
    """

    def found():
        facts, _ = run(tmp_path, script)
        return [(os.path.basename(each["library"]), each["stack"], each["where"][-10:]) for each in facts]

    assert found() == [("libops.so", 65536, "train.py:2"), ("extension.so", 65536, "train.py:5")]
    entries = list(tmp_path.parent.glob(f"{tmp_path.name}-cache/whyoom/stacks/*"))
    for entry in entries:
        entry.write_text('[["from the cache", 9999]]')
    os.utime(tmp_path / "extension.so", (1, 1))
    assert [stack for _, stack, _ in found()] == [9999, 65536]


LIBRARIES = {
    "jax/__init__.py": "from jax._src import xla_bridge\ndef devices(): return xla_bridge.backends()",
    "jax/_src/xla_bridge.py": "def backends(): return 'backends'",
    "tensorflow.py": "",
    "cupy.py": "def zeros(n): return n",
    "warp.py": "",
    "mujoco.py": "from OpenGL import EGL\ndef Renderer(): EGL.eglCreateContext()",
    "OpenGL/EGL.py": "def eglCreateContext(): pass",
    "isaacgym.py": "",
    "taichi.py": "def init(arch=None): pass",
    "onnxruntime.py": "class InferenceSession:\n def __init__(self, path, options=None, providers=None): pass",
    "helper.py": "import jax, tensorflow, cupy, warp, taichi, onnxruntime, mujoco",
    "tasks.py": "import isaacgym",
}
USES = """
    import warp, helper
    helper.mujoco.Renderer()
    import tasks, jax, cupy, taichi, onnxruntime
    assert jax.devices() == "backends" and cupy.zeros(3) == 3
    taichi.init(arch="Arch.cuda")
    onnxruntime.InferenceSession("model", providers=["CUDAExecutionProvider"])
"""
ON_THE_CPU = """
    import jax, taichi, onnxruntime, helper
    jax.devices(), taichi.init(), onnxruntime.InferenceSession("model")
"""


@pytest.mark.parametrize(
    ("script", "env", "names"),
    [
        ("import jax, helper", {"MUJOCO_GL": "egl"}, []),
        (ON_THE_CPU, {"JAX_PLATFORMS": "cpu", "MUJOCO_GL": ""}, []),
        (USES, {"MUJOCO_GL": "egl", "JAX_PLATFORMS": ""}, ["Warp", "EGL", "Isaac", "JAX", "CuPy", "Taichi", "ONNX"]),
    ],
    ids=["imported", "on the CPU", "used"],
)
def test_other_gpu_libraries_count_when_used(tmp_path, script, env, names):
    for name, text in LIBRARIES.items():
        support.write(tmp_path / "site-packages" / name, text)
    _, blind = run(tmp_path, script, **env)
    assert [part.split()[0].rstrip(",") for part in blind.split("through ")[1:]] == names


def test_a_measured_overhead_settles_the_doubt_about_a_renderer(tmp_path):
    support.write(tmp_path / "OpenGL/EGL.py", LIBRARIES["OpenGL/EGL.py"])
    script = "from OpenGL import EGL\nEGL.eglCreateContext()"

    def advice(*options):
        doubts = support.simulate(tmp_path, script, "--gpu", "t4", *options).json["doubts"]
        return [doubt["next"] for doubt in doubts if doubt["kind"] == "other-library"]

    assert ["--overhead" in each for each in advice()] == [True]
    assert not advice("--overhead", "900MiB")
