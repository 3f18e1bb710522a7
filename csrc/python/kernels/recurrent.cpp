// Stacks of recurrent layers. See _ops/nn/recurrent.py for what the operands mean.
#include "kernels/recurrent.h"

#include "python/bind.h"
#include "python/kernels/low_bit.h"
#include "python/taping.h"

namespace penlight {
namespace {

using kernels::Cell;
using kernels::RecurrentWeights;

using BatchSizes = std::optional<std::vector<int64_t>>;

Cell cell_named(std::string_view mode) {
  if (mode == "LSTM") return Cell::Lstm;
  if (mode == "GRU") return Cell::Gru;
  if (mode == "RNN_TANH") return Cell::Tanh;
  if (mode == "RNN_RELU") return Cell::Relu;
  fail<ErrorKind::Value>("unknown mode ", mode, "; use LSTM, GRU, RNN_TANH or RNN_RELU");
}

// The first row of each step and then the number of rows; nothing if the input is no batch of sequences.
std::vector<int64_t> step_starts(const Array& input, const BatchSizes& batch_sizes) {
  if (input.dim() != (batch_sizes ? 2 : 3) || input.numel() == 0) return {};
  std::vector<int64_t> starts(1 + (batch_sizes ? batch_sizes->size() : input.size(0)));
  int64_t largest = input.size(-2);
  for (size_t step = 0; step + 1 < starts.size(); ++step) {
    const int64_t count = batch_sizes ? (*batch_sizes)[step] : largest;
    if (count <= 0 || count > largest) return {};
    starts[step + 1] = starts[step] + count;
    largest = count;
  }
  if (starts.back() != input.numel() / input.size(-1)) return {};
  return starts;
}

std::vector<Array> copies_of(const std::vector<Dense>& states) {
  std::vector<Array> copies;
  copies.reserve(states.size() + 2);  // the forward pass adds its output and its record
  for (const Array& state : states) {
    copies.push_back(Array::empty(state.sizes, DType::Float32));
    std::copy_n(state.data<float>(), state.numel(), copies.back().data<float>());
  }
  return copies;
}

kernels::RecurrentState state_in(const std::vector<Array>& states) {
  return {states[0].data<float>(), states.size() > 1 ? states[1].data<float>() : nullptr};
}

// The operands of one call, checked against each other.
struct Stack {
  Stack(const Array& input, const std::vector<Dense>& states, const std::vector<Dense>& arrays,
        const BatchSizes& batch_sizes, std::string_view mode, bool has_biases, bool bidirectional)
      : starts(step_starts(input, batch_sizes)), has_biases(has_biases) {
    shape.cell = cell_named(mode);
    shape.directions = 1 + bidirectional;
    shape.starts = starts;
    valid = !starts.empty() && read_sizes(input, states) && read_weights(arrays);
  }
  Stack(const Stack&) = delete;

  // The slots of one direction's weights, in PyTorch's order.
  template <class T, class Body>
  void for_each_slot(RecurrentWeights<T>& own, int64_t layer, const Body& body) const {
    body(own.input, Dims{shape.gate_width(), shape.input_width(layer)});
    body(own.hidden, Dims{shape.gate_width(), shape.state_width()});
    if (has_biases) body(own.input_bias, Dims{shape.gate_width()});
    if (has_biases) body(own.hidden_bias, Dims{shape.gate_width()});
    if (shape.projection_size) body(own.projection, Dims{shape.projection_size, shape.hidden_size});
  }

  Dims output_sizes(const Array& input) const {
    Dims sizes = input.sizes;
    sizes.back() = shape.output_width();
    return sizes;
  }

  int64_t work() const { return shape.rows() * shape.layers * shape.gate_width() * shape.output_width(); }

  std::vector<int64_t> starts;
  bool has_biases, valid;
  kernels::RecurrentShape shape{};
  std::vector<RecurrentWeights<const float>> weights;

 private:
  bool read_sizes(const Array& input, const std::vector<Dense>& states) {
    if (states.size() != (shape.cell == Cell::Lstm ? 2 : 1)) return false;
    const Array &hidden = states.front(), &widest = states.back();
    if (hidden.dim() != 2 && hidden.dim() != 3) return false;
    if (widest.dim() != hidden.dim() || hidden.numel() == 0 || widest.numel() == 0) return false;
    const int64_t sweeps = hidden.dim() == 3 ? hidden.size(0) : 1;
    shape.layers = sweeps / shape.directions;
    shape.input_size = input.size(-1);
    shape.hidden_size = widest.size(-1);
    shape.projection_size = hidden.size(-1) == shape.hidden_size ? 0 : hidden.size(-1);
    return sweeps % shape.directions == 0 && hidden.size(-2) == shape.batch() &&
           std::equal(hidden.sizes.begin(), hidden.sizes.end() - 1, widest.sizes.begin()) &&
           input.dtype == DType::Float32 && hidden.dtype == input.dtype && widest.dtype == input.dtype;
  }

  bool read_weights(const std::vector<Dense>& arrays) {
    const size_t count = shape.layers * shape.directions;
    if (arrays.size() != count * (2 + 2 * has_biases + (shape.projection_size != 0))) return false;
    weights.resize(count);
    auto array = arrays.begin();
    bool fit = true;
    for (size_t index = 0; index < count; ++index) {
      for_each_slot(weights[index], index / shape.directions, [&](const float*& slot, const Dims& sizes) {
        fit = fit && array->dtype == DType::Float32 && array->sizes == sizes;
        if (fit) slot = array++->data<float>();
      });
    }
    return fit;
  }
};

// Gives the output, each final state, and with kRecords what the backward pass needs.
template <bool kRecords>
Maybe<std::vector<Array>> forward(const Dense& input, const std::vector<Dense>& states,
                                  const std::vector<Dense>& weights, const BatchSizes& batch_sizes,
                                  std::string_view mode, bool has_biases, bool bidirectional) {
  const Stack stack(input, states, weights, batch_sizes, mode, has_biases, bidirectional);
  if (!stack.valid) return kDeclined;
  std::vector<Array> results = copies_of(states);
  const kernels::RecurrentState state = state_in(results);
  results.insert(results.begin(), Array::empty(stack.output_sizes(input), DType::Float32));
  if (kRecords)
    results.push_back(Array::empty({kernels::recurrent_record_size(stack.shape)}, DType::Float32));
  ReleaseGil released(stack.work());
  kernels::recurrent_forward(stack.shape, stack.weights, input.data<float>(), state, results[0].data<float>(),
                             kRecords ? results.back().data<float>() : nullptr);
  return results;
}

// Gives the output, and each final state.
Maybe<std::vector<Array>> low_bit_sweep(const Dense& given, const std::vector<Dense>& states,
                                        const Dense& codes, const Dense& scales,
                                        const std::optional<Dense>& bias, const std::vector<int64_t>& counts,
                                        std::string_view mode, bool reverse) {
  const std::vector<int64_t> starts = step_starts(given, counts);
  const Cell cell = cell_named(mode);
  if (starts.empty() || states.size() != (cell == Cell::Lstm ? 2 : 1)) return kDeclined;
  const int64_t size = given.size(1) / gate_count(cell);
  const kernels::RecurrentShape shape{cell, 1, 1, 0, size, 0, starts};
  const auto is_floats = [](const Array& array, const Dims& sizes) {
    return array.dtype == DType::Float32 && array.sizes == sizes;
  };
  const auto weight = low_bit_weight(codes, scales, size, shape.gate_width(), 8);
  if (!weight || !is_floats(given, {shape.rows(), shape.gate_width()}) ||
      !is_floats(states.front(), {shape.batch(), size}) || !is_floats(states.back(), {shape.batch(), size}) ||
      (bias && !is_floats(*bias, {shape.gate_width()}))) {
    return kDeclined;
  }
  std::vector<Array> results = copies_of(states);
  const kernels::RecurrentState state = state_in(results);
  results.insert(results.begin(), Array::empty({shape.rows(), size}, DType::Float32));
  const Scratch<float> gates(given.numel());
  const ReleaseGil released(given.numel() * size);
  std::copy_n(given.data<float>(), given.numel(), gates.data());
  kernels::recurrent_sweep(shape, reverse, *weight, bias ? bias->data<float>() : nullptr, gates.data(), state,
                           results[0].data<float>());
  return results;
}

using Gradient = std::optional<Array>;

float* elements_of(const Gradient& gradient) { return gradient ? gradient->data<float>() : nullptr; }

// Gives the gradients of the input, the states and the weights. `wanted` has an entry for the input, and then
// one for each weight.
std::tuple<Gradient, std::vector<Array>, std::vector<Gradient>> backward(
    const Dense& grad_output, const std::vector<Dense>& grad_finals, const Dense& input,
    const std::vector<Dense>& weights, const Dense& record, const BatchSizes& batch_sizes,
    std::string_view mode, bool has_biases, bool bidirectional, const std::vector<int64_t>& wanted) {
  const Stack stack(input, grad_finals, weights, batch_sizes, mode, has_biases, bidirectional);
  if (!stack.valid || wanted.size() != 1 + weights.size() || grad_output.sizes != stack.output_sizes(input) ||
      record.numel() != kernels::recurrent_record_size(stack.shape)) {
    fail(
        "the backward pass of a recurrent layer needs operands with the shapes and dtypes of its forward "
        "one");
  }
  auto wants = wanted.begin();
  const auto next_gradient = [&](const Dims& sizes) {
    return *wants++ ? Gradient(Array::empty(sizes, DType::Float32)) : std::nullopt;
  };
  const Gradient grad_input = next_gradient(input.sizes);
  const std::vector<Array> grad_states = copies_of(grad_finals);
  std::vector<Gradient> grad_weights;
  std::vector<RecurrentWeights<float>> slots(stack.weights.size());
  for (size_t index = 0; index < slots.size(); ++index) {
    stack.for_each_slot(slots[index], index / stack.shape.directions, [&](float*& slot, const Dims& sizes) {
      slot = elements_of(grad_weights.emplace_back(next_gradient(sizes)));
    });
  }
  ReleaseGil released(stack.work());
  kernels::recurrent_backward(stack.shape, stack.weights, input.data<float>(), record.data<float>(),
                              grad_output.data<float>(), state_in(grad_states), elements_of(grad_input),
                              slots);
  return {grad_input, grad_states, grad_weights};
}

const Bindings bindings{{
    bind_taped<forward<false>>("recurrent"),
    bind_taped<low_bit_sweep>("low_bit_sweep"),
    bind<forward<true>>("recurrent_with_record"),
    bind<backward>("recurrent_backward"),
}};

}  // namespace
}  // namespace penlight
