"""`yolo detect train` with YOLO11s and its defaults: 100 epochs in batches of 16 at 640 pixels.

The short version needs 4.03 GiB. The loss grows a little with the most boxes in one picture, which the mosaics draw.
"""

# /// field
# environment = "ultralytics"
# prepare = true
# command = "yolo detect train model=yolo11s.yaml data=boxes.yaml pretrained=false workers=2"
# gpu = "rtx3060"
# verdict = "fits"
# need = [3.8, 4.9]
# short = "epochs=2 fraction=0.08"
# small = "epochs=1 fraction=0.02 imgsz=64 batch=4"
# ///

import random
from pathlib import Path

from PIL import Image, ImageDraw

COLOURS = ["red", "green", "blue"]
draws = random.Random(0)
for split, count in {"train": 800, "val": 64}.items():
    for kind in ("images", "labels"):
        Path(kind, split).mkdir(parents=True)
    for number in range(count):
        picture, lines = Image.new("RGB", (640, 480), "grey"), []
        for _ in range(draws.randint(1, 8)):
            colour, x, y = draws.randrange(3), draws.uniform(0.1, 0.9), draws.uniform(0.1, 0.9)
            corners = [640 * (x - 0.1), 480 * (y - 0.1), 640 * (x + 0.1), 480 * (y + 0.1)]
            ImageDraw.Draw(picture).rectangle(corners, COLOURS[colour])
            lines.append(f"{colour} {x:.4f} {y:.4f} 0.2 0.2\n")
        picture.save(f"images/{split}/{number}.jpg")
        Path(f"labels/{split}/{number}.txt").write_text("".join(lines))
Path("boxes.yaml").write_text(f"path: .\ntrain: images/train\nval: images/val\nnames: {COLOURS}\n")
