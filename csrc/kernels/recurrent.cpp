// Only the product with the hidden state has to wait for the step before. Every other product, forward and
// backward, is one GEMM over the rows of all steps.
#include "kernels/recurrent.h"

#include <algorithm>
#include <optional>

#include "kernels/gemm_block.h"
#include "kernels/recurrent_cells.h"

namespace penlight::kernels {
namespace {

// With fewer rows than this in all steps together, packing the weights costs more than it saves.
constexpr int64_t kFewestRowsToPack = 8;
// Threads that take whole sequences never wait for each other, but each reads all the weights on every step.
// They share each step instead if the weights overflow one core's cache...
constexpr int64_t kMostCachedWeightBytes = 1 << 20;
// ...or if they would have fewer rows each than keep the multipliers busy, and a step repays the hand-off.
constexpr int64_t kFewestRowsPerThread = 4;
constexpr int64_t kFewestSharedWeightBytes = 192 << 10;
constexpr int64_t kLeastSharedGates = 8192, kGatesPerChunk = 1024;
// Below this depth, a product with packed weights sums each row in one order, whatever the number of rows.
constexpr int64_t kLeastSegmentedDepth = 2048;

constexpr int kMostDirections = 2;

using Weights = RecurrentWeights<const float>;

template <class T>
T* row_of(T* rows, int64_t row, int64_t width) {
  return rows ? rows + row * width : nullptr;
}

Matrix<const float> matrix(const float* rows, int64_t width) { return {rows, width, 1}; }

Epilogue<float> plus_bias(const float* bias) { return {{bias, 0, 1}}; }

// The next part of an array that is being divided up. Parts start on cache lines.
constexpr int64_t part_size(int64_t count) { return round_up(count, kAlignment / sizeof(float)); }

template <class T>
T* take(T*& rest, int64_t count) {
  return count ? std::exchange(rest, rest + part_size(count)) : nullptr;
}

// What the forward pass saves of one direction of one layer, with a row for each row of the input.
template <class T>
struct Trace {
  T* gates;
  T* previous_hidden;
  T* extra;
};

// A record holds the trace of each layer and direction, and then the output of each layer but the last.
struct RecordLayout {
  explicit RecordLayout(const RecurrentShape& shape)
      : gates(shape.rows() * shape.gate_width()),
        hidden(shape.rows() * shape.state_width()),
        extra(gate_count(shape.cell) > 1 ? shape.rows() * shape.hidden_size : 0),
        trace_size(part_size(gates) + part_size(hidden) + part_size(extra)),
        traces(shape.layers * shape.directions),
        output_size(part_size(shape.rows() * shape.output_width())) {}

  template <class T>
  Trace<T> trace(T* record, int64_t index) const {
    T* rest = record + index * trace_size;
    return {take(rest, gates), take(rest, hidden), take(rest, extra)};
  }
  int64_t output_offset(int64_t layer) const { return traces * trace_size + layer * output_size; }

  int64_t gates, hidden, extra, trace_size, traces, output_size;
};

RecurrentState state_at(const RecurrentShape& shape, RecurrentState state, int64_t row) {
  return {row_of(state.hidden, row, shape.state_width()), row_of(state.cell, row, shape.hidden_size)};
}

bool packs_weights(const RecurrentShape& shape) {
  return shape.steps() > 1 && shape.rows() >= kFewestRowsToPack;
}

// Weights that every step multiplies by.
class StepWeights {
 public:
  void set(const RecurrentShape& shape, int64_t depth, int64_t columns, Matrix<const float> weights) {
    depth_ = depth;
    columns_ = columns;
    weights_ = weights;
    if (packs_weights(shape)) packed_.emplace(depth, columns, weights);
  }

  void multiply(int64_t rows, Matrix<const float> left, Matrix<float> out, const Epilogue<float>& epilogue,
                Threads threads) const {
    if (packed_) return packed_->multiply(rows, left, 0, columns_, out, epilogue, threads);
    gemm<float>({rows, columns_, depth_}, left, weights_, out, epilogue, threads);
  }

 private:
  int64_t depth_ = 0, columns_ = 0;
  Matrix<const float> weights_;
  std::optional<PackedMatrix<float>> packed_;
};

// Neighbouring sequences, which go through all the steps together.
struct Band {
  int64_t first, end;
  Threads threads;

  // Calls `body(first_row, count)` with the band's rows in each step that has any.
  template <class Body>
  void for_each_step(const RecurrentShape& shape, bool last_to_first, const Body& body) const {
    for (int64_t turn = 0; turn < shape.steps(); ++turn) {
      const int64_t step = last_to_first ? shape.steps() - 1 - turn : turn;
      const int64_t count = std::min(end, shape.starts[step + 1] - shape.starts[step]) - first;
      if (count > 0) body(shape.starts[step] + first, count);
    }
  }

  template <class Body>
  void for_each_row(const RecurrentShape& shape, int64_t count, const Body& body) const {
    const bool is_shared = threads == Threads::Pool && count * shape.gate_width() > kLeastSharedGates;
    const int64_t grain = is_shared ? kGatesPerChunk / shape.gate_width() : count;
    parallel_for(count, grain, [&](int64_t begin, int64_t stop) {
      for (int64_t row = begin; row < stop; ++row) body(row);
    });
  }
};

// The fewest leading sequences that have `rows` rows between them. The first sequences are the longest.
int64_t sequences_with(const RecurrentShape& shape, int64_t rows) {
  int64_t sequences = 0;
  for (int64_t length = shape.steps(); rows > 0; rows -= length, ++sequences) {
    while (shape.starts[length] - shape.starts[length - 1] <= sequences) --length;
  }
  return sequences;
}

bool threads_take_sequences(const RecurrentShape& shape) {
  if (!packs_weights(shape) || shape.gate_width() >= kLeastSegmentedDepth) return false;
  const int64_t weight_bytes = shape.gate_width() * shape.state_width() * sizeof(float);
  const bool starved = shape.directions * ceil_div(shape.batch(), kFewestRowsPerThread) < thread_count();
  return weight_bytes <= (starved ? kFewestSharedWeightBytes : kMostCachedWeightBytes);
}

// Calls `body(direction, band)` on bands that cover the batch. How it is divided changes no bit.
template <class Body>
void for_each_band(const RecurrentShape& shape, const Body& body) {
  if (!threads_take_sequences(shape)) {
    for (int direction = 0; direction < shape.directions; ++direction) {
      body(direction, Band{0, shape.batch(), Threads::Pool});
    }
    return;
  }
  const int64_t bands = std::min(shape.batch(), ceil_div(thread_count(), shape.directions));
  parallel_chunks(shape.directions * bands, [&](int64_t chunk) {
    const auto edge = [&](int64_t band) { return sequences_with(shape, shape.rows() * band / bands); };
    body(chunk / bands, Band{edge(chunk % bands), edge(chunk % bands + 1), Threads::Caller});
  });
}

// One direction of one layer.
struct Forward {
  bool reverse;
  StepWeights hidden_weights, projection;
  const float* hidden_bias;
  Trace<float> trace;  // only the gates, if nothing is recorded
  RecurrentState state;
  Matrix<float> output;
  const LowBitWeight* low_bit = nullptr;  // stands in for `hidden_weights`

  void run(const RecurrentShape& shape, Band band) const {
    const int64_t size = shape.hidden_size, width = shape.state_width(), gates = shape.gate_width();
    const RecurrentState ours = state_at(shape, state, band.first);
    float *const hidden = ours.hidden, *const cell = ours.cell;  // clang 14 captures no structured binding
    const Scratch<float> scratch((band.end - band.first) * gates);
    const Matrix<float> recurrent{scratch.data(), gates}, states{hidden, width};
    const Matrix<float> unprojected = shape.projection_size ? recurrent : states;
    band.for_each_step(shape, reverse, [&](int64_t first, int64_t count) {
      if (trace.previous_hidden) std::copy_n(hidden, count * width, trace.previous_hidden + first * width);
      if (low_bit) {
        low_bit_linear(count, width, patch_of(states), *low_bit, hidden_bias, patch_of(recurrent));
      } else {
        hidden_weights.multiply(count, states, recurrent, plus_bias(hidden_bias), band.threads);
      }
      band.for_each_row(shape, count, [&](int64_t row) {
        cell_forward(shape.cell, {.size = size,
                                  .gates = row_of(trace.gates, first + row, gates),
                                  .recurrent = &recurrent(row, 0),
                                  .hidden = &unprojected(row, 0),
                                  .cell = row_of(cell, row, size),
                                  .extra = row_of(trace.extra, first + row, size)});
      });
      if (shape.projection_size) projection.multiply(count, unprojected, states, {}, band.threads);
      for (int64_t row = 0; row < count; ++row) std::copy_n(&states(row, 0), width, &output(first + row, 0));
    });
  }
};

void add_row(float* to, const float* from, int64_t count) {
  for_each_vector<float>(count, [&](auto at) { at.store(to, at.load(to) + at.load(from)); });
}

void sum_rows(const float* rows, int64_t count, int64_t width, float* sums) {
  constexpr float kOne = 1;
  gemm<float>({1, width, count}, {&kOne, 0, 0}, matrix(rows, width), {sums, width});
}

struct Backward {
  bool reverse;
  StepWeights hidden_weights, projection;
  Trace<const float> trace;
  RecurrentState grad_state;
  Matrix<const float> grad_output;
  // Each of these has a row for each row of the input. The last two are null without a projection.
  float* grad_gates;
  float* grad_recurrent;
  float* grad_projected;
  float* unprojected;

  static int64_t memory_needed(const RecurrentShape& shape) {
    const int64_t gates = part_size(shape.rows() * shape.gate_width());
    if (shape.cell == Cell::Gru) return 2 * gates;
    if (!shape.projection_size) return gates;
    return gates + part_size(shape.rows() * shape.projection_size) +
           part_size(shape.rows() * shape.hidden_size);
  }

  void take_memory(const RecurrentShape& shape, float*& rest) {
    grad_gates = take(rest, shape.rows() * shape.gate_width());
    grad_recurrent = shape.cell == Cell::Gru ? take(rest, shape.rows() * shape.gate_width()) : grad_gates;
    grad_projected = take(rest, shape.rows() * shape.projection_size);
    unprojected = take(rest, shape.projection_size ? shape.rows() * shape.hidden_size : 0);
  }

  void run(const RecurrentShape& shape, Band band) const {
    const int64_t size = shape.hidden_size, width = shape.state_width(), gates = shape.gate_width();
    const RecurrentState ours = state_at(shape, grad_state, band.first);
    float *const grad_hidden = ours.hidden, *const grad_cell = ours.cell;
    const Scratch<float> scratch(shape.projection_size ? (band.end - band.first) * size : 0);
    const Matrix<float> carried{grad_hidden, width};
    const Matrix<float> grad_unprojected =
        shape.projection_size ? Matrix<float>{scratch.data(), size} : carried;
    const Epilogue<float> past_weights =
        shape.cell == Cell::Gru ? Epilogue<float>{carried} : Epilogue<float>{};
    band.for_each_step(shape, !reverse, [&](int64_t first, int64_t count) {
      for (int64_t row = 0; row < count; ++row) {
        add_row(&carried(row, 0), &grad_output(first + row, 0), width);
      }
      if (shape.projection_size) {
        std::copy_n(grad_hidden, count * width, grad_projected + first * width);
        projection.multiply(count, carried, grad_unprojected, {}, band.threads);
      }
      band.for_each_row(shape, count, [&](int64_t row) {
        cell_backward(shape.cell, {.size = size,
                                   .gates = row_of(trace.gates, first + row, gates),
                                   .previous_hidden = row_of(trace.previous_hidden, first + row, width),
                                   .extra = row_of(trace.extra, first + row, size),
                                   .grad_hidden = &grad_unprojected(row, 0),
                                   .grad_cell = row_of(grad_cell, row, size),
                                   .grad_gates = row_of(grad_gates, first + row, gates),
                                   .grad_recurrent = row_of(grad_recurrent, first + row, gates),
                                   .unprojected = row_of(unprojected, first + row, size)});
      });
      hidden_weights.multiply(count, matrix(grad_recurrent + first * gates, gates), carried, past_weights,
                              band.threads);
    });
  }

  void write_weight_gradients(const RecurrentShape& shape, const float* input, int64_t input_width,
                              const RecurrentWeights<float>& grad) const {
    const int64_t rows = shape.rows(), width = shape.state_width(), gates = shape.gate_width();
    const auto sum_outer_products = [&](const float* left, int64_t m, const float* right, int64_t n,
                                        float* to) {
      if (to) gemm<float>({m, n, rows}, matrix(left, m).transposed(), matrix(right, n), {to, n});
    };
    sum_outer_products(grad_gates, gates, input, input_width, grad.input);
    sum_outer_products(grad_recurrent, gates, trace.previous_hidden, width, grad.hidden);
    sum_outer_products(grad_projected, width, unprojected, shape.hidden_size, grad.projection);
    if (grad.input_bias) sum_rows(grad_gates, rows, gates, grad.input_bias);
    if (grad.hidden_bias && grad.input_bias && grad_recurrent == grad_gates) {
      std::copy_n(grad.input_bias, gates, grad.hidden_bias);
    } else if (grad.hidden_bias) {
      sum_rows(grad_recurrent, rows, gates, grad.hidden_bias);
    }
  }
};

}  // namespace

int64_t recurrent_record_size(const RecurrentShape& shape) {
  return RecordLayout(shape).output_offset(shape.layers - 1);
}

void recurrent_forward(const RecurrentShape& shape, std::span<const Weights> weights, const float* input,
                       RecurrentState state, float* output, float* record) {
  const int64_t width = shape.state_width(), gates = shape.gate_width();
  const RecordLayout layout(shape);
  const Scratch<float> scratch(record ? 0 : shape.directions * part_size(layout.gates));
  for (int64_t layer = 0; layer < shape.layers; ++layer) {
    // A layer has read all its input before it writes, so with no record every layer can use `output`.
    float* const result = record && layer + 1 < shape.layers ? record + layout.output_offset(layer) : output;
    const int64_t depth = shape.input_width(layer);
    Forward passes[kMostDirections];
    for (int direction = 0; direction < shape.directions; ++direction) {
      const int64_t index = layer * shape.directions + direction;
      const Weights& own = weights[index];
      Forward& pass = passes[direction];
      pass.reverse = direction == 1;
      pass.trace = record ? layout.trace(record, index)
                          : Trace<float>{scratch.data() + direction * part_size(layout.gates)};
      pass.state = state_at(shape, state, index * shape.batch());
      pass.output = {result + direction * width, shape.output_width()};
      pass.hidden_bias = own.hidden_bias;
      gemm<float>({shape.rows(), gates, depth}, matrix(input, depth), matrix(own.input, depth).transposed(),
                  {pass.trace.gates, gates}, plus_bias(own.input_bias));
      pass.hidden_weights.set(shape, width, gates, matrix(own.hidden, width).transposed());
      if (shape.projection_size) {
        pass.projection.set(shape, shape.hidden_size, width,
                            matrix(own.projection, shape.hidden_size).transposed());
      }
    }
    for_each_band(shape, [&](int direction, Band band) { passes[direction].run(shape, band); });
    input = result;
  }
}

void recurrent_sweep(const RecurrentShape& shape, bool reverse, const LowBitWeight& weight, const float* bias,
                     float* gates, RecurrentState state, float* output) {
  const Forward pass{.reverse = reverse,
                     .hidden_bias = bias,
                     .trace = {gates},
                     .state = state,
                     .output = {output, shape.hidden_size},
                     .low_bit = &weight};
  for_each_band(shape, [&](int, Band band) { pass.run(shape, band); });
}

void recurrent_backward(const RecurrentShape& shape, std::span<const Weights> weights, const float* input,
                        const float* record, const float* grad_output, RecurrentState grad_state,
                        float* grad_input, std::span<const RecurrentWeights<float>> grad_weights) {
  const int64_t width = shape.state_width(), gates = shape.gate_width();
  const RecordLayout layout(shape);
  const Scratch<float> scratch(shape.directions * Backward::memory_needed(shape));
  const Scratch<float> grad_between(shape.layers > 1 ? layout.output_size : 0);
  for (int64_t layer = shape.layers - 1; layer >= 0; --layer) {
    Backward passes[kMostDirections];
    float* rest = scratch.data();
    for (int direction = 0; direction < shape.directions; ++direction) {
      const int64_t index = layer * shape.directions + direction;
      const Weights& own = weights[index];
      Backward& pass = passes[direction];
      pass.reverse = direction == 1;
      pass.trace = layout.trace(record, index);
      pass.grad_state = state_at(shape, grad_state, index * shape.batch());
      pass.grad_output = {grad_output + direction * width, shape.output_width()};
      pass.take_memory(shape, rest);
      pass.hidden_weights.set(shape, gates, width, matrix(own.hidden, width));
      if (shape.projection_size) {
        pass.projection.set(shape, width, shape.hidden_size, matrix(own.projection, shape.hidden_size));
      }
    }
    for_each_band(shape, [&](int direction, Band band) { passes[direction].run(shape, band); });

    const int64_t depth = shape.input_width(layer);
    const float* const source = layer == 0 ? input : record + layout.output_offset(layer - 1);
    const Matrix<float> grad_source{layer == 0 ? grad_input : grad_between.data(), depth};
    for (int direction = 0; direction < shape.directions; ++direction) {
      const int64_t index = layer * shape.directions + direction;
      passes[direction].write_weight_gradients(shape, source, depth, grad_weights[index]);
      if (!grad_source.data) continue;
      gemm<float>({shape.rows(), depth, gates}, matrix(passes[direction].grad_gates, gates),
                  matrix(weights[index].input, depth), grad_source,
                  direction == 0 ? Epilogue<float>{} : Epilogue<float>{grad_source});
    }
    grad_output = grad_source.data;
  }
}

}  // namespace penlight::kernels
