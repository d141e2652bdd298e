"""CenterPoint itself, with mmcv's operators compiled from source. The build takes a quarter of an hour, once."""

import os
import shutil
from pathlib import Path

import pytest
from support import ROOT, reported

pytestmark = [pytest.mark.long, pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")]
SCRIPT = Path(__file__).parent / "scripts/with_mmdet3d.py"


@pytest.fixture(scope="module")
def packages():
    import mmcv_operators

    folder = Path(os.environ.get("MMDET3D_FOLDER", ROOT / "build/site-packages"))
    mmcv_operators.install(folder)
    return {"PYTHONPATH": folder}


def test_pillars_fit(packages):
    run = reported("simulate", "--gpu", "rtx3080", SCRIPT, "pillar", "2", env=packages, timeout=900)
    assert (run.json["verdict"], run.json["doubts"]) == ("fits", []), run


def test_voxels_fail_by_the_stack_of_the_index_kernel(packages):
    run = reported("simulate", "--gpu", "rtx3080", SCRIPT, "voxel", "4", env=packages, timeout=900)
    main = run.json["findings"][0]
    assert (run.json["verdict"], main["cause"], run.json["doubts"]) == ("oom", "kernel-stack", []), run
    assert main["bytes"] == 65536 * 68 * 1536  # as in open-mmlab/mmdetection3d#1398
