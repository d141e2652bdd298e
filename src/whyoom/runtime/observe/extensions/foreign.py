"""Rules out "fits" when a simulated script also uses the GPU through something other than PyTorch.

Many libraries import these on the side, so an import counts only when it is the script's own. A call that starts the
library's work counts whoever makes it.
"""

import functools
import os
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from whyoom.runtime.process import frames, patches, session
from whyoom.runtime.process.imports import after_import

Test = Callable[..., bool]


def _always(*_: Any, **__: Any) -> bool:
    return True


def _jax_on_gpu(*_: Any, **__: Any) -> bool:
    config = getattr(sys.modules.get("jax"), "config", None)
    choices = [getattr(config, "jax_platforms", None), *map(os.environ.get, ("JAX_PLATFORMS", "JAX_PLATFORM_NAME"))]
    return next(filter(None, choices), None) != "cpu"


def _taichi_on_gpu(arch: object = None, *_: Any, **__: Any) -> bool:
    return any(word in (os.environ.get("TI_ARCH") or str(arch)) for word in ("cuda", "vulkan", "opengl"))


def _onnx_on_gpu(*args: Any, **kwargs: Any) -> bool:
    providers = str(args[3] if len(args) > 3 else kwargs.get("providers"))
    return "CUDA" in providers or "Tensorrt" in providers


def _renders_with_egl() -> bool:
    return os.environ.get("MUJOCO_GL", "").strip().lower() == "egl"


# Nobody imports these on the side.
_BY_ANY_IMPORT: dict[str, tuple[str, Test]] = {
    "isaacgym": ("Isaac Gym", _always),
    "isaacsim": ("Isaac Sim", _always),
    "omni.isaac": ("Isaac Sim", _always),
    "isaaclab": ("Isaac Lab", _always),
    "sapien": ("SAPIEN", _always),
    "pycuda.driver": ("PyCUDA", _always),
    "mujoco_py": ("EGL rendering", _renders_with_egl),  # in compiled code; the others go through PyOpenGL
}
_STEADY = ("EGL rendering", "Isaac Gym", "Isaac Sim", "Isaac Lab", "SAPIEN")  # they take their share once
_MEASURE = (
    "On a real GPU, take the process's figure in nvidia-smi after its first step, less torch.cuda.memory_reserved(), "
    "and give that as --overhead."
)
# By module: the library's name, the calls that start its work, and whether that is on the GPU. Where every use passes
# through those calls (the last field), the script's own import does not count unless this version lacks them.
_BY_USE: dict[str, tuple[str, tuple[str, ...], Test, bool]] = {
    "jax": ("JAX", ("jax._src.xla_bridge:backends",), _jax_on_gpu, True),
    "tensorflow": ("TensorFlow", ("tensorflow.python.eager.context:Context.ensure_initialized",), _always, True),
    "taichi": ("Taichi", ("taichi:init",), _taichi_on_gpu, True),
    "onnxruntime": ("ONNX Runtime", ("onnxruntime:InferenceSession.__init__",), _onnx_on_gpu, True),
    "OpenGL.EGL": ("EGL rendering", ("OpenGL.EGL:eglCreateContext",), _always, True),
    "warp": ("Warp", ("warp:init", "warp:launch"), _always, False),
    "cupy": ("CuPy", ("cupy:array", "cupy:asarray", "cupy:empty", "cupy:zeros", "cupy:from_dlpack"), _always, False),
    "numba.cuda": ("Numba CUDA", ("numba.cuda:to_device", "numba.cuda:device_array"), _always, False),
}


def install() -> None:
    for module, (name, test) in _BY_ANY_IMPORT.items():
        after_import(module, functools.partial(_imported, name, test))
    for module, how in _BY_USE.items():
        after_import(module, functools.partial(_watch, *how))


def _imported(name: str, on_gpu: Test, _: ModuleType) -> None:
    if on_gpu():
        _note(name)


def _watch(name: str, calls: tuple[str, ...], on_gpu: Test, calls_suffice: bool, _: ModuleType) -> None:
    watched = [_watch_call(call, name, on_gpu) for call in calls]
    if not (calls_suffice and all(watched)) and _imported_by_the_script() and on_gpu():
        _note(name)


def _watch_call(call: str, name: str, on_gpu: Test) -> bool:
    def watched(start: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if on_gpu(*args, **kwargs):
            _note(name)
        return start(*args, **kwargs)

    module, _, path = call.partition(":")
    if found := patches.find(sys.modules.get(module), path):
        patches.around(*found)(watched)
    return found is not None


def _imported_by_the_script() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and frames.owners[frame.f_code.co_filename] == frames.PLUMBING:
        if frame.f_globals.get("__name__", "").partition(".")[0] == "torch":
            return False
        frame = frame.f_back
    return frame is not None and frames.owners[frame.f_code.co_filename] == frames.USER


def _note(name: str) -> None:
    if name in _STEADY and session.settings.context and not session.settings.context_uncertainty:
        return session.note(f"--overhead is taken to include what {name} holds on the card.")
    if os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") or name == "EGL rendering":
        text = f"The script also uses the GPU through {name}, which a simulation cannot see."
        advice = _MEASURE if name in _STEADY else "`whyoom record` measures the rest."
        session.doubt("other-library", f"{text} The figures are PyTorch's share.", next=advice)
