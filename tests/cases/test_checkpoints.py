"""Copies and checkpoints keep values and aliasing; a failed save or load loses nothing."""

import copy
import multiprocessing
import os
import pickle
import signal

import numpy as np
import pytest

import penlight as torch
from penlight import nn
from tests.oracles import array, assert_close

LOAD_ERRORS = (RuntimeError, ValueError, OSError, EOFError, pickle.UnpicklingError)


@pytest.mark.beyond_torch
def test_failed_save_keeps_the_previous_file(tmp_path):
    """An object that cannot be pickled does not cost the checkpoint already at that path."""

    class Unsavable:
        def __reduce__(self):
            raise ValueError("cannot be saved")

    path = tmp_path / "state.pt"
    torch.save({"step": torch.tensor(1)}, path)
    with pytest.raises((ValueError, RuntimeError)):
        torch.save({"step": torch.tensor(2), "extra": Unsavable()}, path)
    assert torch.load(path)["step"].item() == 1


@pytest.mark.beyond_torch
@pytest.mark.posix
def test_process_killed_while_saving_keeps_the_previous_file(tmp_path):
    """SIGKILL in the middle of save() leaves the old checkpoint readable."""

    class Fatal:
        def __reduce__(self):
            os.kill(os.getpid(), signal.SIGKILL)

    path = tmp_path / "state.pt"
    torch.save([torch.arange(4)], path)
    state = [torch.zeros(1000), Fatal()]
    saver = multiprocessing.get_context("fork").Process(target=lambda: torch.save(state, path), daemon=True)
    saver.start()
    saver.join(4)
    assert saver.exitcode == -signal.SIGKILL
    assert torch.load(path)[0].tolist() == [0, 1, 2, 3]


@pytest.mark.beyond_torch
def test_flipped_bit_in_tensor_data_is_detected(tmp_path):
    """A file whose tensor bytes no longer match their checksum is refused."""
    path, values = tmp_path / "state.pt", np.arange(100, 164, dtype=np.float32)
    torch.save(torch.tensor(values), path)
    content = bytearray(path.read_bytes())
    content[content.index(values.tobytes()) + 43] ^= 0x10
    path.write_bytes(content)
    with pytest.raises(LOAD_ERRORS):
        torch.load(path)


def test_truncated_file_is_refused(tmp_path):
    """A checkpoint cut short at any point raises instead of loading."""
    path = tmp_path / "state.pt"
    torch.save(nn.Linear(16, 16).state_dict(), path)
    content = path.read_bytes()
    for length in (0, 3, 100, len(content) // 2, len(content) - 30):
        path.write_bytes(content[:length])
        with pytest.raises(LOAD_ERRORS):
            torch.load(path)


@pytest.mark.beyond_torch
def test_saving_over_the_file_a_state_was_mapped_from(tmp_path, in_child):
    """A state loaded with mmap=True can be saved back to its own path."""
    path = str(tmp_path / "state.pt")

    def body():
        torch.save({"weight": torch.arange(20_000), "step": 1}, path)
        state = torch.load(path, mmap=True)
        state["step"] = 2
        torch.save(state, path)
        again = torch.load(path)
        assert again["step"] == 2
        assert np.array_equal(again["weight"].numpy(), np.arange(20_000))
        assert np.array_equal(state["weight"].numpy(), np.arange(20_000))

    in_child(body)


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])
def test_saved_views_share_one_storage_after_loading(tmp_path, zipped):
    """Views of one tensor are written once and alias each other when loaded."""
    path, base = tmp_path / "views.pt", torch.arange(10_000.0).reshape(100, 100)
    torch.save([base, base.t(), base[3:, 5::2]], path, _use_new_zipfile_serialization=zipped)
    assert path.stat().st_size < 50_000
    whole, transposed, corner = torch.load(path)
    assert_close(corner, np.arange(10_000.0).reshape(100, 100)[3:, 5::2])
    corner[0, 1] = -1
    assert whole[3, 7].item() == transposed[7, 3].item() == -1


@pytest.mark.beyond_torch
def test_deep_copy_keeps_parameters_that_share_a_storage_tied():
    """Parameters that alias each other still do so in a deep copy."""
    model = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 3))
    model[1].weight = nn.Parameter(model[0].weight.detach().t())
    twin, before = copy.deepcopy(model), array(model[0].weight)
    with torch.no_grad():
        twin[0].weight.add_(1)
    assert_close(model[0].weight, before)
    assert_close(twin[1].weight, before.T + 1)


@pytest.mark.beyond_torch
def test_pickle_keeps_views_aliased():
    """A tensor and its view, pickled together, still share memory afterwards."""
    base = torch.zeros(2, 3)
    whole, column = pickle.loads(pickle.dumps((base, base[:, 1])))
    column.fill_(4)
    assert whole.tolist() == [[0, 4, 0], [0, 4, 0]]


@pytest.mark.beyond_torch
def test_loading_by_assignment_keeps_tied_weights_tied():
    """load_state_dict(assign=True) leaves one parameter where there was one."""

    def build():
        model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5, bias=False))
        model[1].weight = model[0].weight
        return model

    source, target = build(), build()
    target.load_state_dict(source.state_dict(), assign=True)
    assert_close(target[1].weight, source[0].weight)
    assert len(list(target.parameters())) == 1


@pytest.mark.beyond_torch
def test_optimizer_loaded_from_another_has_its_own_state():
    """Stepping an optimizer never changes the one its state was loaded from."""
    first, second = nn.Parameter(torch.zeros(2)), nn.Parameter(torch.zeros(2))
    donor, heir = (torch.optim.SGD([p], lr=1.0, momentum=0.5) for p in (first, second))
    first.grad, second.grad = torch.ones(2), torch.full((2,), 100.0)
    donor.step()
    heir.load_state_dict(donor.state_dict())
    heir.step()
    donor.step()
    assert second.tolist() == [-100.5, -100.5]
    assert first.tolist() == [-2.5, -2.5]


def test_batch_norm_state_without_a_batch_counter_loads():
    """A plain dict that predates num_batches_tracked loads strictly."""
    values = {"weight": 2.0, "bias": 1.0, "running_mean": 3.0, "running_var": 16.0}
    layer = nn.BatchNorm1d(2).eval()
    layer.load_state_dict({name: torch.full((2,), value) for name, value in values.items()})
    assert layer.num_batches_tracked.item() == 0
    assert_close(layer(torch.tensor([[7.0, 3.0]])), [[3.0, 1.0]])
