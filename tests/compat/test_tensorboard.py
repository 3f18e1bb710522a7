"""What SummaryWriter writes, as TensorBoard reads it."""

import io
import os
import subprocess
import sys
import wave

import numpy as np
import pytest
from google.protobuf import text_format
from matplotlib.figure import Figure
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.projector import ProjectorConfig
from tensorboard.util.tensor_util import make_ndarray

import penlight as torch
from penlight.utils.tensorboard import SummaryWriter


def read(folder):
    return EventAccumulator(str(folder)).Reload()


def curve(folder, tag):
    return [(point.step, point.value) for point in read(folder).Scalars(tag)]


def test_scalars_and_text(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("train/loss", torch.tensor([0.5], requires_grad=True), torch.tensor(1))
        writer.add_scalar("train/loss", np.float32(0.25), 2)
        writer.add_scalar("exact", 0.1, new_style=True, double_precision=True)
        writer.add_scalars("both", {"a": 1, "b": 2}, 7)
        writer.add_text("note", "héllo")
        writer.add_hparams(
            {"lr": 0.1, "kind": "sgd"}, {"score": 3}, {"kind": ["sgd", "adam"]}, run_name="trial"
        )
    assert curve(tmp_path, "train/loss") == [(1, 0.5), (2, 0.25)]
    assert (curve(tmp_path / "both_b", "both"), curve(tmp_path / "trial", "score")) == ([(7, 2)], [(0, 3)])
    assert read(tmp_path).Tensors("exact")[0].tensor_proto.double_val == [0.1]
    assert read(tmp_path).Tensors("note/text_summary")[0].tensor_proto.string_val == ["héllo".encode()]
    assert b"sgd" in read(tmp_path / "trial").PluginTagToContent("hparams")["_hparams_/session_start_info"]


def test_histograms_images_and_sound(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_histogram("two", torch.tensor([0, 1, 1.5]), bins=2)
        writer.add_histogram("fine", torch.randn(100), max_bins=40)
        writer.add_images("batch", torch.linspace(0, 1, 9).view(9, 1, 1, 1).expand(9, 1, 2, 3))
        writer.add_figure("figure", Figure((2, 1), dpi=50))
        writer.add_audio("sound", torch.tensor([[0, 1, -2.0]]), sample_rate=8000)
    events = read(tmp_path)
    two, fine = (events.Histograms(tag)[0].histogram_value for tag in ("two", "fine"))
    assert (two.bucket_limit, two.bucket, two.sum_squares) == ([0, 0.75, 1.5], [0, 1, 2], 3.25)
    assert sum(fine.bucket) == 100 and len(fine.bucket) <= 41
    grid = np.array(Image.open(io.BytesIO(events.Images("batch")[0].encoded_image_string)))
    assert grid.shape == (4, 24, 3) and grid[2, :4, 0].tolist() == [255, 255, 255, 0]
    assert events.Images("figure")[0].width == 100
    with wave.open(io.BytesIO(events.Audio("sound")[0].encoded_audio_string)) as sound:
        assert np.frombuffer(sound.readframes(3), "<i2").tolist() == [0, 32767, -32767]


def test_a_graph_follows_the_run_and_leaves_the_model_alone(tmp_path):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body = torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.BatchNorm1d(4))

        def forward(self, x):
            left, right = self.body(x).chunk(2, 1)
            return {"y": right.relu().relu() if x.sum() > 0 else left}

    net = Net()
    with SummaryWriter(tmp_path) as writer:
        writer.add_graph(net, torch.ones(3, 2))
    nodes = {node.name: node for node in read(tmp_path).Graph().node}
    linear = "Net/Sequential[body]/Linear[0]"
    assert nodes[f"{linear}/linear"].input == ["input/input", f"{linear}/weight", f"{linear}/bias"]
    assert (nodes["Net/relu"].input, nodes["output/output"].input) == (["Net/chunk:1"], ["Net/relu_1"])
    assert [dim.size for dim in nodes["output/output"].attr["_output_shapes"].list.shape[0].dim] == [3, 2]
    assert net.body[1].training and net.body[1].num_batches_tracked == 0


def test_a_precision_recall_curve(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_pr_curve("pr", torch.tensor([1, 0, 1, 1, 0]), torch.tensor([0.9, 0.5, 0.3, 1, 0]), 3, 3)
        with pytest.raises(ValueError, match="from 0 to 1"):
            writer.add_pr_curve("logits", torch.ones(1), torch.tensor([2.0]))
    expected = [[3, 2, 1], [2, 1, 0], [0, 1, 2], [0, 1, 2], [0.6, 2 / 3, 1], [1, 2 / 3, 1 / 3]]
    np.testing.assert_allclose(make_ndarray(read(tmp_path).Tensors("pr")[0].tensor_proto), expected, 1e-6)


def test_embeddings(tmp_path):
    points = torch.tensor([[0.5, 2], [3, 4], [5, 6]])
    with SummaryWriter(tmp_path) as writer:
        writer.add_embedding(points, ["a", "b\tc\nd", ""], torch.rand(3, 1, 4, 5), 2, '../"x')
        with pytest.raises(AssertionError, match="3 rows"):
            writer.add_embedding(points, ["a"])
    with SummaryWriter(tmp_path) as resumed:
        resumed.add_embedding(points[:1], [["a", 1]], metadata_header=["p", "q"])
    config = text_format.Parse((tmp_path / "projector_config.pbtxt").read_text(), ProjectorConfig())
    first, second = config.embeddings
    quote = "%22" if os.name == "nt" else '"'
    assert (first.tensor_name, first.tensor_path) == ('../"x:00002', f"00002/..%2f{quote}x/tensors.tsv")
    assert np.loadtxt(tmp_path / first.tensor_path).tolist() == points.tolist()
    assert (tmp_path / first.metadata_path).read_text() == "a\nb c d\n''\n"
    assert Image.open(tmp_path / first.sprite.image_path).size == (10, 10)
    assert (tmp_path / second.metadata_path).read_text() == "p\tq\na\t1\n"


def test_what_cannot_be_written_raises(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        with pytest.raises(AssertionError, match="one number"):
            writer.add_scalar("pair", torch.ones(2))
        with pytest.raises(AssertionError, match="dataformats"):
            writer.add_image("flat", torch.ones(2, 2))
        with pytest.raises(AttributeError, match="does not provide"):
            writer.add_mesh("points", torch.ones(1, 1, 3))


def test_a_writer_that_is_never_closed_loses_nothing(tmp_path):
    code = (
        "from penlight.utils.tensorboard import *; w = SummaryWriter(comment='-x'); w.add_scalar('a', 1, 5)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=60)
    assert curve(next(tmp_path.glob("runs/*-x")), "a") == [(5, 1)]


def test_a_missing_package_names_the_extra():
    code = "import sys; sys.modules['tensorboard'] = None; import penlight.utils.tensorboard"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "penlight[tensorboard]" in result.stderr


def test_a_logger_writes_hyperparameters_into_its_own_run(tmp_path):
    from penlight.utils.tensorboard.summary import hparams

    with SummaryWriter(tmp_path) as writer:
        for summary in hparams({"lr": 0.1}, {"loss": -1}):
            writer._get_file_writer().add_summary(summary, None)
    tags = read(tmp_path).PluginTagToContent("hparams")
    assert sorted(tags) == [
        f"_hparams_/{name}" for name in ("experiment", "session_end_info", "session_start_info")
    ]
