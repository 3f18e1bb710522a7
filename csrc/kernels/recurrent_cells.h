// What one step of a recurrent layer does to one sequence, between the matrix products.
#pragma once

#include "kernels/recurrent.h"
#include "kernels/vector_math.h"

namespace penlight::kernels {

// `size` is the hidden size. The gates lie side by side: input, forget, candidate and output in an LSTM;
// reset, update and candidate in a GRU.
struct CellForward {
  int64_t size;
  float* gates;            // comes in as the input's share of each gate, and leaves as the gate
  const float* recurrent;  // the hidden state's share
  float* hidden;           // only a GRU reads it; the others may have it overwrite `recurrent`
  float* cell;
  float* extra;  // null, or takes an LSTM's old cell state or the hidden state's share of a GRU's candidate
};

struct CellBackward {
  int64_t size;
  const float* gates;
  const float* previous_hidden;
  const float* extra;
  float* grad_hidden;  // a GRU leaves in it the part that reaches the old state past the weights
  float* grad_cell;
  float* grad_gates;      // of the input's share
  float* grad_recurrent;  // of the hidden state's share, written only by a GRU, where the two differ
  float* unprojected;     // null, or takes an LSTM's output before its projection
};

// The slopes of the activations, from their results.
PENLIGHT_INLINE Floats sigmoid_slope(Floats y) { return y * (1.f - y); }
PENLIGHT_INLINE Floats tanh_slope(Floats y) { return fma(-y, y, splat(1.f)); }

// The forward passes take two short loops, not one long one: the processor overlaps more turns of those.

[[gnu::flatten]] inline void lstm_forward(const CellForward row) {
  const int64_t size = row.size;
  for_each_vector<float>(size, [&](auto at) {
    const auto sum = [&](int gate) {
      return at.load(row.gates + gate * size) + at.load(row.recurrent + gate * size);
    };
    const Floats input = sigmoid(sum(0)), forget = sigmoid(sum(1)), candidate = tanh(sum(2));
    const Floats output = sigmoid(sum(3)), old_cell = at.load(row.cell);
    at.store(row.gates, input);
    at.store(row.gates + size, forget);
    at.store(row.gates + 2 * size, candidate);
    at.store(row.gates + 3 * size, output);
    at.store(row.cell, fma(forget, old_cell, input * candidate));
    if (row.extra) at.store(row.extra, old_cell);
  });
  for_each_vector<float>(
      size, [&](auto at) { at.store(row.hidden, at.load(row.gates + 3 * size) * tanh(at.load(row.cell))); });
}

[[gnu::flatten]] inline void lstm_backward(const CellBackward row) {
  const int64_t size = row.size;
  for_each_vector<float>(size, [&](auto at) {
    const Floats input = at.load(row.gates), forget = at.load(row.gates + size);
    const Floats candidate = at.load(row.gates + 2 * size), output = at.load(row.gates + 3 * size);
    const Floats old_cell = at.load(row.extra), squashed = tanh(fma(forget, old_cell, input * candidate));
    const Floats grad_hidden = at.load(row.grad_hidden);
    const Floats grad_cell = fma(grad_hidden * output, tanh_slope(squashed), at.load(row.grad_cell));
    at.store(row.grad_gates, grad_cell * candidate * sigmoid_slope(input));
    at.store(row.grad_gates + size, grad_cell * old_cell * sigmoid_slope(forget));
    at.store(row.grad_gates + 2 * size, grad_cell * input * tanh_slope(candidate));
    at.store(row.grad_gates + 3 * size, grad_hidden * squashed * sigmoid_slope(output));
    at.store(row.grad_cell, grad_cell * forget);
    if (row.unprojected) at.store(row.unprojected, output * squashed);
  });
}

[[gnu::flatten]] inline void gru_forward(const CellForward row) {
  const int64_t size = row.size;
  for_each_vector<float>(
      2 * size, [&](auto at) { at.store(row.gates, sigmoid(at.load(row.gates) + at.load(row.recurrent))); });
  for_each_vector<float>(size, [&](auto at) {
    const Floats reset = at.load(row.gates), update = at.load(row.gates + size);
    const Floats share = at.load(row.recurrent + 2 * size);
    const Floats candidate = tanh(fma(reset, share, at.load(row.gates + 2 * size)));
    at.store(row.gates + 2 * size, candidate);
    at.store(row.hidden, fma(update, at.load(row.hidden) - candidate, candidate));
    if (row.extra) at.store(row.extra, share);
  });
}

[[gnu::flatten]] inline void gru_backward(const CellBackward row) {
  const int64_t size = row.size;
  for_each_vector<float>(size, [&](auto at) {
    const Floats reset = at.load(row.gates), update = at.load(row.gates + size);
    const Floats candidate = at.load(row.gates + 2 * size), grad_hidden = at.load(row.grad_hidden);
    const Floats change = at.load(row.previous_hidden) - candidate;
    const Floats grad_candidate = grad_hidden * (1.f - update) * tanh_slope(candidate);
    const Floats grad_update = grad_hidden * change * sigmoid_slope(update);
    const Floats grad_reset = grad_candidate * at.load(row.extra) * sigmoid_slope(reset);
    at.store(row.grad_gates, grad_reset);
    at.store(row.grad_gates + size, grad_update);
    at.store(row.grad_gates + 2 * size, grad_candidate);
    at.store(row.grad_recurrent, grad_reset);
    at.store(row.grad_recurrent + size, grad_update);
    at.store(row.grad_recurrent + 2 * size, grad_candidate * reset);
    at.store(row.grad_hidden, grad_hidden * update);
  });
}

[[gnu::flatten]] inline void plain_forward(const CellForward row, bool relu) {
  for_each_vector<float>(row.size, [&](auto at) {
    const Floats sum = at.load(row.gates) + at.load(row.recurrent);
    const Floats hidden = relu ? maximum(sum, Floats{}) : tanh(sum);
    at.store(row.gates, hidden);
    at.store(row.hidden, hidden);
  });
}

[[gnu::flatten]] inline void plain_backward(const CellBackward row, bool relu) {
  for_each_vector<float>(row.size, [&](auto at) {
    const Floats hidden = at.load(row.gates), grad = at.load(row.grad_hidden);
    at.store(row.grad_gates, relu ? (hidden <= 0.f ? Floats{} : grad) : grad * tanh_slope(hidden));
  });
}

inline void cell_forward(Cell cell, const CellForward& row) {
  switch (cell) {
    case Cell::Lstm: return lstm_forward(row);
    case Cell::Gru: return gru_forward(row);
    default: return plain_forward(row, cell == Cell::Relu);
  }
}

inline void cell_backward(Cell cell, const CellBackward& row) {
  switch (cell) {
    case Cell::Lstm: return lstm_backward(row);
    case Cell::Gru: return gru_backward(row);
    default: return plain_backward(row, cell == Cell::Relu);
  }
}

}  // namespace penlight::kernels
