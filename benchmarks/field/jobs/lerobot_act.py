"""`lerobot-train` with ACT's defaults: 100,000 steps of 8 samples, from two cameras of 640 x 480.

The short version needs 3.97 GiB, and every batch is alike or smaller.
"""

# /// field
# environment = "lerobot"
# prepare = true
# command = """lerobot-train --policy.type=act --policy.pretrained_backbone_weights=null --policy.push_to_hub=false
#     --dataset.repo_id=made-up/arm --dataset.root=arm --dataset.video_backend=pyav --output_dir=run"""
# gpu = "rtx3060"
# verdict = "fits"
# need = [3.8, 4.4]
# short = "--steps=3 --save_freq=3 --log_freq=1 --num_workers=0"
# small = "--steps=2 --batch_size=1 --log_freq=1 --num_workers=0 --policy.dim_model=64 --policy.dim_feedforward=64"
# ///

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

CAMERAS = ["observation.images.top", "observation.images.wrist"]
joints = {"dtype": "float32", "shape": (6,), "names": [f"joint{number}" for number in range(6)]}
camera = {"dtype": "image", "shape": (480, 640, 3), "names": ["height", "width", "channels"]}
features = {"observation.state": joints, "action": joints} | dict.fromkeys(CAMERAS, camera)
dataset = LeRobotDataset.create("made-up/arm", fps=30, features=features, root="arm", use_videos=False)
draws = np.random.default_rng(0)
for _ in range(3):
    for _ in range(50):
        frame = {name: np.full((480, 640, 3), draws.integers(256, size=3), np.uint8) for name in CAMERAS}
        frame |= {name: draws.normal(size=6).astype(np.float32) for name in ("observation.state", "action")}
        dataset.add_frame(frame | {"task": "reach"})
    dataset.save_episode()
dataset.finalize()
