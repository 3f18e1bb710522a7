// Stacks of recurrent layers in float32, over whole sequences. Every array is contiguous.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/low_bit.h"

namespace penlight::kernels {

enum class Cell { Tanh, Relu, Gru, Lstm };

constexpr int gate_count(Cell cell) { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }

// A batch of sequences is a matrix: the rows of step 0, then those of step 1, and so on. No step has more
// rows than the one before it, and row i of every step belongs to sequence i.
struct RecurrentShape {
  Cell cell;
  int64_t layers, directions;
  int64_t input_size, hidden_size;
  int64_t projection_size;          // zero for none
  std::span<const int64_t> starts;  // the first row of each of at least one step, then the number of rows

  int64_t steps() const { return starts.size() - 1; }
  int64_t rows() const { return starts.back(); }
  int64_t batch() const { return starts[1]; }
  int64_t gate_width() const { return gate_count(cell) * hidden_size; }
  int64_t state_width() const { return projection_size ? projection_size : hidden_size; }
  int64_t output_width() const { return directions * state_width(); }
  int64_t input_width(int64_t layer) const { return layer == 0 ? input_size : output_width(); }
};

// The weights of one direction of one layer, or their gradients. Null is absent, or a gradient not wanted.
template <class T>
struct RecurrentWeights {
  T* input = nullptr;   // gate_width by input_width
  T* hidden = nullptr;  // gate_width by state_width
  T* input_bias = nullptr;
  T* hidden_bias = nullptr;
  T* projection = nullptr;  // state_width by hidden_size
};

// For each layer, direction and sequence, a row of state_width, and in an LSTM one of hidden_size.
struct RecurrentState {
  float* hidden;
  float* cell;
};

// How many floats the forward pass saves for the backward one.
int64_t recurrent_record_size(const RecurrentShape& shape);

// Turns the initial `state` into the final one. `record` is null if no backward pass will follow.
void recurrent_forward(const RecurrentShape& shape, std::span<const RecurrentWeights<const float>> weights,
                       const float* input, RecurrentState state, float* output, float* record);

// One direction of one layer whose hidden weights are integers. `gates` has the input's share of each gate,
// and is overwritten.
void recurrent_sweep(const RecurrentShape& shape, bool reverse, const LowBitWeight& weight, const float* bias,
                     float* gates, RecurrentState state, float* output);

// Turns `grad_state` from the gradient of the final state into that of the initial one. A null
// `grad_input` is not computed.
void recurrent_backward(const RecurrentShape& shape, std::span<const RecurrentWeights<const float>> weights,
                        const float* input, const float* record, const float* grad_output,
                        RecurrentState grad_state, float* grad_input,
                        std::span<const RecurrentWeights<float>> grad_weights);

}  // namespace penlight::kernels
