"""The window of `render_mode="human"`."""

import time
from typing import Any

from creaturegym.core.arrays import Array

DPI = 100


class Window:
    """A Matplotlib window that shows at most `fps` frames per second. It opens lazily."""

    def __init__(self, title: str, fps: float) -> None:
        self._title = title
        self._fps = fps
        self._image: Any = None
        self._next_frame_time = 0.0

    def __reduce__(self) -> tuple[type[Window], tuple[str, float]]:
        return Window, (self._title, self._fps)  # a copy opens a separate window

    def show_frame(self, frame: Array) -> None:
        """Display `frame` (height, width, 3), and sleep to keep to the frame rate."""
        from matplotlib import pyplot

        if self._image is None:
            height, width = frame.shape[:2]
            with pyplot.rc_context({"toolbar": "none"}):
                figure = pyplot.figure(figsize=(width / DPI, height / DPI), dpi=DPI)
            figure.canvas.manager.set_window_title(self._title)  # type: ignore[union-attr]
            axes = figure.add_axes((0, 0, 1, 1))
            axes.set_axis_off()
            self._image = axes.imshow(frame)
            pyplot.show(block=False)
        self._image.set_data(frame)
        canvas = self._image.figure.canvas
        canvas.draw_idle()
        canvas.flush_events()
        time.sleep(max(0.0, self._next_frame_time - time.monotonic()))
        self._next_frame_time = time.monotonic() + 1 / self._fps

    def close(self) -> None:
        """Close the window, if it is open."""
        if self._image is not None:
            from matplotlib import pyplot

            pyplot.close(self._image.figure)
            self._image = None
