"""Slow host work that is spared, on the real Tianshou and on a stand-in for LeRobot."""

import pytest
from support import simulate, write

from whyoom.core.units import MIB

LEROBOT = """
    class Table:
        def __init__(self, column_names): self.column_names = column_names
        def select_columns(self, names): return Table(names)

    class LeRobotDataset:
        hf_dataset = Table(["action", "picture"])
        def _query_hf_dataset(self, query_indices): return self.hf_dataset.column_names
"""


def test_lerobot_reads_only_the_columns_of_a_chunk(tmp_path):
    write(tmp_path / "lerobot/datasets/lerobot_dataset.py", LEROBOT)
    script = """
        from lerobot.datasets.lerobot_dataset import LeRobotDataset
        data = LeRobotDataset()
        print(data._query_hf_dataset({"action": [0], "video": [0]}), data.hf_dataset.column_names)
    """
    assert "['action'] ['action', 'picture']" in simulate(tmp_path, script).stdout


@pytest.mark.slow
def test_the_copies_of_tianshous_check_for_nan_are_counted(tmp_path):
    pytest.importorskip("tianshou")
    script = """
        import numpy as np
        from tianshou.data import Batch, ReplayBuffer
        buffer, frame = ReplayBuffer(200), np.zeros(1 << 18, np.uint8)
        for _ in range(200):
            buffer.add(Batch(obs=frame, act=0, rew=0.0, terminated=False, truncated=False, obs_next=frame, info={}))
        print("has NaN:", buffer.hasnull())
    """
    run = simulate(tmp_path, script)
    assert "has NaN: False" in run.stdout, run
    assert max(line["bytes"] for line in run.json["host"]["lines"]) == pytest.approx(2 * 100 * MIB, rel=0.01)
