"""SummaryWriter."""

from __future__ import annotations

import os
import platform
import time
import weakref
from pathlib import Path
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from penlight.utils.tensorboard import _summaries

Step: TypeAlias = int | None
Time: TypeAlias = float | None


def _close(files: dict[str, EventFileWriter]) -> None:
    while files:
        files.popitem()[1].close()


class SummaryWriter:
    """Writes events into `log_dir`, by default a new folder under `runs`. The queue is written at exit."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
    ) -> None:
        default = os.path.join("runs", f"{time.strftime('%b%d_%H-%M-%S')}_{platform.node()}{comment}")
        self.log_dir = log_dir or default
        self._options = (max_queue, flush_secs, filename_suffix)
        self._files: dict[str, EventFileWriter] = {}
        weakref.finalize(self, _close, self._files)
        self._file("")
        if purge_step is not None:
            self._write(purge_step, None, session_log=SessionLog(status=SessionLog.START))

    def _file(self, run: str) -> EventFileWriter:
        if run not in self._files:
            self._files[run] = EventFileWriter(os.path.join(self.log_dir, run), *self._options)
        return self._files[run]

    def _write(self, step: Step, walltime: Time, run: str = "", **content: Any) -> None:
        event = Event(step=int(step or 0), wall_time=time.time() if walltime is None else walltime, **content)
        self._file(run).add_event(event)

    def _get_file_writer(self) -> Self:
        """What takes finished summaries, which Lightning's logger makes."""
        return self

    def add_summary(self, summary: Any, global_step: Step = None, walltime: Time = None) -> None:
        """Adds a `Summary` of TensorBoard's protocol."""
        self._write(global_step, walltime, summary=summary)

    def get_logdir(self) -> str | os.PathLike[str]:
        """The folder of the event files."""
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Step = None,
        walltime: Time = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Adds a point to a curve."""
        self._write(
            global_step, walltime, summary=_summaries.scalar(tag, scalar_value, new_style, double_precision)
        )

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: dict[str, Any], global_step: Step = None, walltime: Time = None
    ) -> None:
        """Adds a point to each of several curves in one chart. Each curve is a run of its own."""
        for tag, value in tag_scalar_dict.items():
            run = f"{main_tag.replace('/', '_')}_{tag}"
            self._write(global_step, walltime, run, summary=_summaries.scalar(main_tag, value))

    def add_text(self, tag: str, text_string: str, global_step: Step = None, walltime: Time = None) -> None:
        """Adds Markdown."""
        self._write(global_step, walltime, summary=_summaries.text(tag, text_string))

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Step = None,
        bins: Any = "tensorflow",
        walltime: Time = None,
        max_bins: int | None = None,
    ) -> None:
        """Adds the distribution of `values`. `bins` may also be what `numpy.histogram` takes."""
        self._write(global_step, walltime, summary=_summaries.histogram(tag, values, bins, max_bins))

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Step = None,
        walltime: Time = None,
        dataformats: str = "CHW",
    ) -> None:
        """Adds an image of bytes, or of floats from 0 to 1."""
        self._write(global_step, walltime, summary=_summaries.image(tag, img_tensor, dataformats))

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Step = None,
        walltime: Time = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Adds a batch of images, eight to a row."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_figure(
        self, tag: str, figure: Any, global_step: Step = None, close: bool = True, walltime: Time = None
    ) -> None:
        """Adds a matplotlib figure, or a list of them, as an image."""
        from matplotlib import pyplot
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        images = []
        for each in figure if isinstance(figure, list) else [figure]:
            canvas = FigureCanvasAgg(each)
            canvas.draw()
            images.append(np.array(canvas.buffer_rgba())[..., :3])
            if close:
                pyplot.close(each)
        self.add_image(tag, np.stack(images), global_step, walltime, "NHWC")

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Step = None,
        sample_rate: int = 44100,
        walltime: Time = None,
    ) -> None:
        """Adds one channel of samples from -1 to 1."""
        self._write(global_step, walltime, summary=_summaries.audio(tag, snd_tensor, sample_rate))

    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        hparam_domain_discrete: dict[str, list[Any]] | None = None,
        run_name: str | None = None,
        global_step: Step = None,
    ) -> None:
        """Adds a run, with its hyperparameters and results, to the table of runs."""
        if not (isinstance(hparam_dict, dict) and isinstance(metric_dict, dict)):
            raise TypeError("hparam_dict and metric_dict must be dictionaries")
        summaries = _summaries.settings(hparam_dict, metric_dict, hparam_domain_discrete or {})
        summaries += [_summaries.scalar(name, value) for name, value in metric_dict.items()]
        run = run_name or str(time.time())
        for summary in summaries:
            self._write(global_step, None, run, summary=summary)
        self._files.pop(run).close()

    def add_graph(
        self, model: Any, input_to_model: Any = None, verbose: bool = False, use_strict_trace: bool = True
    ) -> None:
        """Adds the ops that the model runs for this input, or tuple of inputs. Any output is accepted."""
        from penlight.utils.tensorboard._graph import draw

        graph = draw(model, input_to_model)
        if verbose:
            print("\n".join(f"{node.name} = {node.op}({', '.join(node.input)})" for node in graph.node))
        self._write(None, None, graph_def=graph.SerializeToString())

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: Step = None,
        tag: str = "default",
        metadata_header: Any = None,
    ) -> None:
        """Adds the rows of `mat` to the projector, each with a label and a picture if those are given."""
        from penlight.utils.tensorboard import _embedding

        _embedding.add(
            Path(self.log_dir), mat, metadata, metadata_header, label_img, int(global_step or 0), tag
        )

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: Step = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: Time = None,
    ) -> None:
        """Adds a precision-recall curve, from labels of 0 or 1 and probabilities."""
        rows = _summaries.pr_counts(labels, predictions, num_thresholds, weights)
        self._write(global_step, walltime, summary=_summaries.pr_curve(tag, rows))

    def flush(self) -> None:
        """Writes what is queued."""
        for file in self._files.values():
            file.flush()

    def close(self) -> None:
        """Writes what is queued, and closes the files. A later event opens a new one."""
        _close(self._files)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"SummaryWriter has no {name!r}; if PyTorch has it, penlight does not provide it"
        )
