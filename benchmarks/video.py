"""`render`: videos of episodes."""

import math
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from os import PathLike
from pathlib import Path
from statistics import fmean
from subprocess import PIPE, Popen
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import imageio_ffmpeg
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from creaturegym.agents.protocols import Agent, AgentSource, Privileged
from creaturegym.benchmarks.evaluation import open_env_and_agent
from creaturegym.core.errors import InputError
from creaturegym.core.files import expand_user_path
from creaturegym.core.formatting import create_progress_bar
from creaturegym.core.output_directory import write_output
from creaturegym.core.seeding import validate_seed
from creaturegym.envs.base import CreatureEnv, Frame
from creaturegym.rollouts.env_utils import Env
from creaturegym.rollouts.runner import iterate_steps
from creaturegym.rollouts.step_log import count_steps_per_action

MAX_FPS = 25
MIN_SPEED = 0.01
MAX_SPEED = 1000
# The palette comes from the first frames only: ffmpeg holds them in memory until it has one.
_GIF_FILTER = "split[a][b];[a]trim=end_frame=400,palettegen[p];[b][p]paletteuse=dither=none"
_EVEN_SIZE_FILTER = "pad=ceil(iw/2)*2:ceil(ih/2)*2"
_ENCODER_OPTIONS = {
    ".mp4": f"-c:v libx264 -crf 18 -preset veryfast -pix_fmt yuv420p -vf {_EVEN_SIZE_FILTER}",
    ".gif": f"-vf {_GIF_FILTER}",
}


class FrameRate(NamedTuple):
    """The rates at which a video's frames are sampled and played."""

    stride: int  # env steps per frame
    fps: float

    @classmethod
    def from_env(cls, env: Env, speed: float | None = None) -> FrameRate:
        """Return the rates that show `speed` simulated seconds per second, within `MAX_FPS`."""
        if speed is None:
            speed = env.metadata.get("playback_speed", 1.0)
        if not MIN_SPEED <= speed <= MAX_SPEED:
            raise InputError(f"speed must be from {MIN_SPEED} to {MAX_SPEED}, got {speed}")
        steps_per_second = env.metadata["render_fps"] * speed / fmean(count_steps_per_action(env))
        stride = math.ceil(steps_per_second / MAX_FPS)
        return cls(stride, steps_per_second / stride)


def iterate_frames(
    env: Env, agent: Agent, seed: int, stride: int, start: int = 0
) -> Iterator[Frame]:
    """Run an episode, and yield the frames of steps `start`, `start + stride`, ... and the last."""
    render_frame = _get_render_function(env)
    for episode in iterate_steps(env, agent, seed):
        offset = episode.steps - start
        if not episode.is_running or (offset >= 0 and offset % stride == 0):
            yield render_frame()


def _get_render_function(env: Env) -> Callable[[], Any]:
    """Return a function that renders an RGB frame. A `CreatureEnv` has one in any render mode."""
    if env.render_mode == "rgb_array":
        return env.render
    if not isinstance(env.unwrapped, CreatureEnv):
        raise InputError(
            f'a video of this env requires render_mode="rgb_array", got {env.render_mode!r}'
        )
    render_frame: Callable[[], Any] = env.get_wrapper_attr("draw")
    return render_frame


def add_caption(frame: Frame, caption: str) -> Frame:
    """Return a copy of `frame` (height, width, 3) with `caption` in its bottom right corner."""
    image = Image.fromarray(frame)
    position = image.width - 15, image.height - 15
    font = ImageFont.load_default(image.height // 24)
    ImageDraw.Draw(image).text(
        position, caption, "white", font, anchor="rs", stroke_width=1, stroke_fill="black"
    )
    return np.asarray(image)


def write_video(path: Path, frames: Iterable[Frame], fps: float, overwrite: bool = True) -> None:
    """Stream uint8 RGB `frames`, each (height, width, 3), into an `.mp4` or `.gif` file."""
    encoder_options = _ENCODER_OPTIONS.get(path.suffix.lower())
    if encoder_options is None:
        raise InputError(f"out must end in {' or '.join(_ENCODER_OPTIONS)}, got {str(path)!r}")
    frames = iter(frames)
    first_frame = next(frames)
    height, width, _ = first_frame.shape
    input_options = f"-v error -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps:.3f} -i -"
    command = [imageio_ffmpeg.get_ffmpeg_exe(), *input_options.split(), *encoder_options.split()]
    # ffmpeg is run directly, because imageio's writer ignores failures such as a full disk.
    with write_output(path, overwrite) as temporary_path:
        target = temporary_path.absolute()  # so that ffmpeg cannot parse it as an option or a URL
        # SIGXFSZ stays ignored, so that ffmpeg reports a file size limit and dumps no core.
        with Popen([*command, target], stdin=PIPE, stderr=PIPE, restore_signals=False) as ffmpeg:
            assert ffmpeg.stdin
            with suppress(BrokenPipeError):
                for frame in create_progress_bar(chain([first_frame], frames), unit="frame"):
                    ffmpeg.stdin.write(frame.tobytes())
            _, stderr = ffmpeg.communicate()
        error_message = stderr.decode(errors="replace").rpartition("] ")[2]
        if ffmpeg.returncode or error_message:
            raise OSError(f"cannot write {path}: {error_message or 'ffmpeg was stopped'}")


def render_episode(
    env: Env,
    agent: Agent,
    path: Path,
    seed: int,
    speed: float | None = None,
    overwrite: bool = True,
) -> None:
    """Save a video of one episode. A privileged agent's frames are captioned as such."""
    frame_rate = FrameRate.from_env(env, speed)
    frames = iterate_frames(env, agent, seed, frame_rate.stride)
    if isinstance(agent, Privileged):
        frames = (add_caption(frame, "privileged") for frame in frames)
    write_video(path, frames, frame_rate.fps, overwrite)


@dataclass(frozen=True)
class Video:
    """The result of `render`. A notebook plays it inline."""

    content: bytes = field(repr=False)
    suffix: str
    path: Path | None

    def _repr_html_(self) -> str:
        encoded = b64encode(self.content).decode()
        if self.suffix == ".gif":
            return f'<img src="data:image/gif;base64,{encoded}">'
        return f'<video controls autoplay muted loop src="data:video/mp4;base64,{encoded}"></video>'


def render(
    env: str | Env,
    agent: AgentSource,
    out: str | PathLike[str] | None = None,
    *,
    seed: int = 0,
    speed: float | None = None,
    overwrite: bool = False,
) -> Video:
    """Make a video of one episode.

    Args:
        env: An env id, or a single env with any wrappers. A built-in env needs no `render_mode`.
        agent: AgentSourcething that `make_agent` takes.
        out: An `.mp4` or `.gif` file to save it in.
        seed: The env's seed. The episode is the one that `evaluate` runs with that seed.
        speed: Simulated seconds per second of video. By default, the env's playback speed.
        overwrite: Whether `out` may replace a file that exists.

    Returns:
        The video, which a notebook plays inline. Its `content` is the bytes of the file.
    """
    path = None if out is None else expand_user_path(out)
    with (
        TemporaryDirectory() as temporary_directory,
        open_env_and_agent(env, agent, render_mode="rgb_array") as (env, agent),
    ):
        video_path = path or Path(temporary_directory, "episode.mp4")
        render_episode(env, agent, video_path, validate_seed(seed), speed, overwrite)
        return Video(video_path.read_bytes(), video_path.suffix.lower(), path)
