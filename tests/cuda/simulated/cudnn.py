"""cuDNN's BatchNorm and recurrent layers, computed from the descriptors and pointers that they are given."""

import ctypes
from math import prod

import numpy as np

import penlight as torch
from penlight._ops.nn.recurrent import _recurrent
from tests.cuda.simulated import memory
from tests.cuda.simulated.cudnn_graph import TYPES, Graphs
from tests.cuda.simulated.library import factor, store

_GATES = {"RNN_RELU": 1, "RNN_TANH": 1, "LSTM": 4, "GRU": 3}
_SPACE = 64  # the bytes of the workspace, and of the record


def _ints(address, length):
    return list((ctypes.c_int * length).from_address(address))


def _layout(rnn):
    """The offset and shape of each sweep's weights, and the total. The matrices come before the biases."""
    rows, end = _GATES[rnn.mode] * rnn.hidden, 0
    sweeps = [{} for _ in range(rnn.layers * rnn.directions)]
    for names in (("ih", "hh", "hr"), ("bias_ih", "bias_hh") * rnn.has_biases):
        for at, sweep in enumerate(sweeps):
            depth = rnn.size if at < rnn.directions else rnn.width * rnn.directions
            shapes = {"ih": (rows, depth), "hh": (rows, rnn.width), "hr": (rnn.width, rnn.hidden)}
            for name in names:
                if name != "hr" or rnn.width != rnn.hidden:
                    sweep[name] = end, shapes.get(name, (rows,))
                    end += prod(sweep[name][1])
    return sweeps, end


class Cudnn(Graphs):
    CreateTensorDescriptor = CreateDropoutDescriptor = CreateRNNDescriptor = Graphs.create
    DestroyTensorDescriptor = DestroyDropoutDescriptor = DestroyRNNDescriptor = Graphs.destroy
    CreateRNNDataDescriptor, DestroyRNNDataDescriptor = Graphs.create, Graphs.destroy

    def Create(self, handle):
        store(handle, 1)

    def GetProperty(self, part, address):
        store(address, (9, 19, 0)[part], ctypes.c_int)

    def _set(self, descriptor, kind, **fields):
        vars(self.descriptors[descriptor]).update(fields, type=TYPES[self.named("DATA_", kind)])

    def SetTensorNdDescriptor(self, descriptor, kind, rank, shape, strides):
        assert rank >= 3
        self._set(descriptor, kind, shape=_ints(shape, rank), strides=_ints(strides, rank))

    def _read(self, descriptor, address):
        tensor = self.descriptors[descriptor]
        return memory.read(address, tensor.type, tensor.shape, tensor.strides)

    def _write(self, descriptor, address, values):
        tensor = self.descriptors[descriptor]
        memory.write(address, tensor.type, np.asarray(values).reshape(tensor.shape), tensor.strides)

    def _require_plain(self, mode, descriptor, *factors):
        found = [factor(each, self.descriptors[descriptor].type) for each in factors]
        assert mode == self.constants["BATCHNORM_SPATIAL"] and found == [1, 0] * (len(factors) // 2)

    def BatchNormalizationForwardInference(
        self, handle, mode, alpha, beta, x_form, x, y_form, y, form, *rest
    ):
        self._require_plain(mode, x_form, alpha, beta)
        weight, bias, mean, variance = (self._read(form, each) for each in rest[:4])
        self._write(y_form, y, (self._read(x_form, x) - mean) / np.sqrt(variance + rest[4]) * weight + bias)

    def BatchNormalizationBackward(self, handle, mode, *rest):
        x_form, x, dy_form, dy, dx_form, dx, form, weight, of_weight, of_bias, _, mean, scale = rest[4:]
        self._require_plain(mode, x_form, *rest[:4])
        grad, scale, dims = self._read(dy_form, dy), self._read(form, scale), (0, 2, 3)
        normalized = (self._read(x_form, x) - self._read(form, mean)) * scale
        self._write(form, of_weight, (grad * normalized).sum(dims))
        self._write(form, of_bias, grad.sum(dims))
        level, tilt = grad.mean(dims, keepdims=True), (grad * normalized).mean(dims, keepdims=True)
        self._write(dx_form, dx, (grad - level - normalized * tilt) * scale * self._read(form, weight))

    def SetDropoutDescriptor(self, descriptor, handle, chance, states, size, seed):
        assert chance == 0

    def SetRNNDescriptor_v8(self, descriptor, algorithm, cell, biases, direction, input_mode, kind, *rest):
        size, hidden, width, layers = rest[2:6]
        (mode,) = (name for name in _GATES if self.constants[name] == cell)
        assert input_mode == self.constants["LINEAR_INPUT"] and (width == hidden or mode == "LSTM")
        self._set(descriptor, kind, mode=mode, size=size, hidden=hidden, width=width, layers=layers)
        self._set(descriptor, kind, directions=1 + (direction == self.constants["BIDIRECTIONAL"]))
        self._set(descriptor, kind, has_biases={"NO_BIAS": 0, "DOUBLE_BIAS": 1}[self._bias_mode(biases)])

    def _bias_mode(self, code):
        return next(name for name in ("NO_BIAS", "DOUBLE_BIAS") if self.constants[f"RNN_{name}"] == code)

    def SetRNNDataDescriptor(self, descriptor, kind, layout, steps, batch, width, lengths, filler):
        lengths = _ints(lengths, batch)
        assert layout == self.constants["RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED"]
        assert lengths == sorted(lengths, reverse=True) and lengths[0] == steps
        counts = [sum(length > step for length in lengths) for step in range(steps)]
        self._set(descriptor, kind, counts=counts, shape=(sum(counts), width), strides=None)

    def _weight_bytes(self, rnn):
        return _layout(rnn)[1] * np.dtype(rnn.type).itemsize

    def GetRNNWeightSpaceSize(self, handle, rnn, address):
        store(address, self._weight_bytes(self.descriptors[rnn]), ctypes.c_size_t)

    def GetRNNTempSpaceSizes(self, handle, rnn, purpose, inputs, scratch, record):
        store(scratch, _SPACE, ctypes.c_size_t)
        store(record, _SPACE * (purpose == self.constants["FWD_MODE_TRAINING"]), ctypes.c_size_t)

    def GetRNNWeightParams(
        self, handle, rnn, sweep, size, space, number, matrix_form, matrix, bias_form, bias
    ):
        rnn = self.descriptors[rnn]
        part, gate = divmod(number, _GATES[rnn.mode])
        name, places = ("ih", "hh", "hr")[part], _layout(rnn)[0][sweep]
        for address, place in ((matrix, places.get(name)), (bias, places.get(f"bias_{name}"))):
            offset = place and place[0] + gate * prod(place[1]) // _GATES[rnn.mode]
            store(address, place and space + offset * np.dtype(rnn.type).itemsize)

    def _run(self, rnn, x_form, x, states, size, space):
        """The leaves and the results of the CPU's own layers, on the weights at cuDNN's offsets."""
        rnn = self.descriptors[rnn]
        assert size == self._weight_bytes(rnn)
        sweeps, total = _layout(rnn)
        given = [self._read(x_form, x), memory.read(space, rnn.type, (total,))]
        given += [self._read(form, state) for form, state in states[: 1 + (rnn.mode == "LSTM")]]
        leaves = [torch.from_numpy(values).requires_grad_() for values in given]
        places = [
            sweep[name]
            for sweep in sweeps
            for name in ("ih", "hh", "bias_ih", "bias_hh", "hr")
            if name in sweep
        ]
        weights = [leaves[1][start : start + prod(shape)].view(shape) for start, shape in places]
        options = self.descriptors[x_form].counts, rnn.mode, bool(rnn.has_biases), rnn.directions == 2
        return leaves, _recurrent(leaves[0], leaves[2:], weights, *options)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def RNNForward(self, handle, rnn, purpose, lengths, x_form, x, y_form, y, *rest):
        (h_form, hx, hy, c_form, cx, cy), (size, space, _, _, record_size, record) = rest[:6], rest[6:]
        leaves, results = self._run(rnn, x_form, x, [(h_form, hx), (c_form, cx)], size, space)
        for form, address, result in zip((y_form, h_form, c_form), (y, hy, cy), results):
            self._write(form, address, result.detach())
        if record_size:  # it names the graph, and says that no backward pass has changed it
            self.create(memory.on_host(record), leaves=leaves, results=results)

    def _recorded(self, record):
        return self.descriptors[int(memory.view(record, "int64", ()))]

    def RNNBackwardData_v8(self, handle, rnn, lengths, y_form, y, dy, x_form, dx, *rest):
        (h_form, hx, dhy, dhx, c_form, _, dcy, dcx), (_, space, _, _, _, record) = rest[:8], rest[8:]
        run = self._recorded(record)
        np.testing.assert_array_equal(self._read(h_form, hx), run.leaves[2].detach())
        np.testing.assert_allclose(self._read(y_form, y), run.results[0].detach(), rtol=1e-3, atol=1e-7)
        weights = memory.read(space, self.descriptors[rnn].type, run.leaves[1].shape)
        np.testing.assert_array_equal(weights, run.leaves[1].detach())
        pairs = zip((y_form, h_form, c_form), (dy, dhy, dcy), run.results)
        seeds = [torch.from_numpy(self._read(form, address)) for form, address, _ in pairs]
        of_input, of_weights, *of_states = torch.autograd.grad(
            run.results, run.leaves, seeds, retain_graph=True
        )
        for form, address, values in zip((x_form, h_form, c_form), (dx, dhx, dcx), (of_input, *of_states)):
            self._write(form, address, values)
        self.create(memory.on_host(record), input=run.leaves[0].detach(), of_weights=of_weights.numpy())

    def RNNBackwardWeights_v8(self, handle, rnn, mode, lengths, x_form, x, *rest):
        space, run, kind = rest[5], self._recorded(rest[9]), self.descriptors[rnn].type
        assert mode == self.constants["WGRAD_MODE_ADD"]
        np.testing.assert_array_equal(self._read(x_form, x), run.input)
        memory.write(space, kind, memory.read(space, kind, run.of_weights.shape) + run.of_weights)
