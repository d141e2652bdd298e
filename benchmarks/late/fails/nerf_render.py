"""Rendering 120 NeRF views: per-ray results pile up on the card, and a 1.69 GiB request meets the gaps.

Only the gaps decide: with `--full`, three views fail on this card, and 16 need 6.99 GiB.
"""

# options: --gpu rtx3070 --overhead 1.22GiB --memory 6.9GiB

import argparse
from collections import defaultdict

import torch
from torch import nn


def encode(x, octaves):
    return torch.cat([x] + [wave(x * 2**k) for k in range(octaves) for wave in (torch.sin, torch.cos)], -1)


class Field(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.ModuleList(nn.Linear({0: 63, 4: 319}.get(i, 256), 256) for i in range(8))
        self.density = nn.Linear(256, 1)
        self.colour = nn.Sequential(nn.Linear(256 + 27, 128), nn.ReLU(True), nn.Linear(128, 3), nn.Sigmoid())

    def forward(self, place, view=None):
        h = place
        for i, layer in enumerate(self.trunk):
            h = layer(torch.cat([place, h], -1) if i == 4 else h).relu_()
        if view is None:
            return self.density(h)
        return torch.cat([self.colour(torch.cat([h, view], -1)), self.density(h)], -1)


def march(field, rays, depths, chunk, shade):
    points = (rays[:, None, :3] + rays[:, None, 3:] * depths[..., None]).flatten(0, 1)
    views = encode(rays[:, 3:], 4).repeat_interleave(depths.shape[1], 0) if shade else None
    pieces = []
    for i in range(0, len(points), chunk):
        pieces.append(field(encode(points[i : i + chunk], 10), views[i : i + chunk] if shade else None))
    raw = torch.cat(pieces).view(*depths.shape, -1)
    gaps = torch.diff(depths, append=depths[:, -1:] + 1e10)
    alpha = 1 - torch.exp(-gaps * raw[..., -1].relu())
    clear = torch.cat([torch.ones_like(alpha[:, :1]), 1 - alpha[:, :-1]], -1)
    weights = alpha * clear.cumprod(-1)
    return weights, (weights[..., None] * raw[..., :3]).sum(1) if shade else None


def trace(coarse, fine, rays, args):
    depths = torch.linspace(0, 1, args.samples, device=rays.device).repeat(len(rays), 1)
    rough, _ = march(coarse, rays, depths, args.chunk, shade=False)
    cdf = (rough + 1e-5).cumsum(-1)
    extra = torch.searchsorted(cdf / cdf[:, -1:], depths) / args.samples
    refined = torch.cat([depths, extra], -1).sort(-1).values
    weights, rgb = march(fine, rays, refined, args.chunk, shade=True)
    return {"rough": rough, "rough_depths": depths, "weights": weights, "depths": refined, "rgb": rgb}


@torch.no_grad()
def picture(coarse, fine, rays, args):
    parts = defaultdict(list)
    for start in range(0, len(rays), args.chunk):
        for name, value in trace(coarse, fine, rays[start : start + args.chunk], args).items():
            parts[name].append(value)
    for name, values in parts.items():
        parts[name] = torch.cat(values)
    return parts


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--img_wh", type=int, nargs=2, default=[1008, 756])
    parser.add_argument("--samples", type=int, default=64)
    parser.add_argument("--chunk", type=int, default=131072)
    args = parser.parse_args()
    width, height = args.img_wh
    coarse, fine = Field().cuda().eval(), Field().cuda().eval()
    film = []
    for _pose in range(120):
        rays = torch.rand(width * height, 6).cuda()
        result = picture(coarse, fine, rays, args)
        film.append((result["rgb"].view(height, width, 3).cpu().numpy() * 255).astype("uint8"))
