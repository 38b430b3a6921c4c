"""Makes the README's animation of the three creatures. `make animation` runs it."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import typer
from PIL import Image, ImageOps

from creaturegym import make_agent
from creaturegym.benchmarks.video import add_caption, iterate_frames, write_video
from creaturegym.envs.base import Frame

FPS = 20
HEIGHT = 264  # pixels


class Panel(NamedTuple):
    env_id: str
    agent: str
    seed: int
    stride: int  # env steps from one frame to the next


PANELS = (
    Panel("FlyJoystick-v0", "best", seed=0, stride=2),
    Panel("Being0World-v2", "kalman", seed=0, stride=25),
    Panel("WormCrossing-v0", "nmap-cma-es", seed=0, stride=3),
)


def frames(panel: Panel) -> Iterator[Frame]:
    with gym.make(panel.env_id, render_mode="rgb_array") as env:
        speed = FPS * panel.stride / env.metadata["render_fps"]
        agent = make_agent(f"builtin:{panel.agent}", env)
        for frame in iterate_frames(env, agent, panel.seed, panel.stride):
            named = Image.fromarray(add_caption(frame, f"{panel.env_id}, {speed:.2g}x speed"))
            yield np.asarray(ImageOps.scale(named, HEIGHT / named.height))


def main(out: Path, length: int = 80) -> None:
    """Write the panels side by side, for LENGTH frames."""
    side_by_side = map(np.hstack, zip(*map(frames, PANELS), strict=False))
    write_video(out, islice(side_by_side, length), FPS)


if __name__ == "__main__":
    typer.run(main)
