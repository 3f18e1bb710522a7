#include "kernels/optimizers.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/thread_pool.h"
#include "kernels/simd.h"

namespace penlight::kernels {
namespace {

constexpr int64_t kElementsPerChunk = 8192;

PENLIGHT_INLINE Floats constant(double value) { return splat(static_cast<float>(value)); }

// An exponential moving average that lives in a buffer.
struct Average {
  Average(float* buffer, double decay) : buffer(buffer), kept(constant(decay)), taken(constant(1 - decay)) {}

  PENLIGHT_INLINE Floats add(auto at, Floats sample) const {
    const Floats mean = fma(kept, at.load(buffer), taken * sample);
    at.store(buffer, mean);
    return mean;
  }

  float* buffer;
  Floats kept, taken;
};

// Replaces each vector of the parameter by `moved(at, value, gradient)`.
template <class Moved>
PENLIGHT_INLINE void descend(const Update& update, const Descent& descent, const Moved& moved) {
  const Floats sign = constant(descent.maximize ? -1 : 1), decay = constant(descent.weight_decay);
  const bool decays = descent.weight_decay != 0;
  for_each_vector<float>(update.count, [&](auto at) {
    const Floats value = at.load(update.parameter), gradient = sign * at.load(update.gradient);
    at.store(update.parameter, moved(at, value, decays ? fma(decay, value, gradient) : gradient));
  });
}

// Each of these is flattened so that its constants stay in registers.

[[gnu::flatten]] void apply(const Update update, const Descent& descent, const Sgd rule) {
  float* const velocities = update.buffers[0];
  const Floats scale = constant(-descent.rate), momentum = constant(rule.momentum);
  const Floats undamped = constant(1 - rule.dampening);
  descend(update, descent, [&](auto at, Floats value, Floats gradient) {
    if (!velocities) return fma(scale, gradient, value);
    const Floats velocity = fma(undamped, gradient, momentum * at.load(velocities));
    at.store(velocities, velocity);
    return fma(scale, rule.nesterov ? fma(momentum, velocity, gradient) : velocity, value);
  });
}

[[gnu::flatten]] void apply(const Update update, Descent descent, const Adam& rule) {
  const Average means(update.buffers[0], rule.beta1), squares(update.buffers[1], rule.beta2);
  float* const largest = update.buffers[2];
  const Floats scale = constant(-descent.rate / (1 - std::pow(rule.beta1, update.step)));
  const Floats unbias = constant(1 / std::sqrt(1 - std::pow(rule.beta2, update.step)));
  const Floats epsilon = constant(rule.epsilon);
  const Floats kept = constant(rule.decoupled_decay ? 1 - descent.rate * descent.weight_decay : 1);
  if (rule.decoupled_decay) descent.weight_decay = 0;
  descend(update, descent, [&](auto at, Floats value, Floats gradient) {
    Floats square = squares.add(at, gradient * gradient);
    if (largest) {
      square = maximum(square, at.load(largest));
      at.store(largest, square);
    }
    return fma(scale, means.add(at, gradient) / fma(square_root(square), unbias, epsilon), kept * value);
  });
}

[[gnu::flatten]] void apply(const Update update, const Descent& descent, const RmsProp& rule) {
  const Average squares(update.buffers[0], rule.alpha), means(update.buffers[2], rule.alpha);
  float* const velocities = update.buffers[1];
  const Floats scale = constant(-descent.rate), epsilon = constant(rule.epsilon);
  const Floats momentum = constant(rule.momentum);
  descend(update, descent, [&](auto at, Floats value, Floats gradient) {
    Floats spread = squares.add(at, gradient * gradient);
    if (means.buffer) {
      const Floats mean = means.add(at, gradient);
      spread = fma(-mean, mean, spread);
    }
    Floats move = gradient / (square_root(spread) + epsilon);
    if (velocities) {
      move = fma(momentum, at.load(velocities), move);
      at.store(velocities, move);
    }
    return fma(scale, move, value);
  });
}

[[gnu::flatten]] void apply(const Update update, const Descent& descent, const Adagrad& rule) {
  const Floats scale = constant(-descent.rate / (1 + (update.step - 1) * rule.rate_decay));
  const Floats epsilon = constant(rule.epsilon);
  descend(update, descent, [&](auto at, Floats value, Floats gradient) {
    const Floats sum = fma(gradient, gradient, at.load(update.buffers[0]));
    at.store(update.buffers[0], sum);
    return fma(scale, gradient / (square_root(sum) + epsilon), value);
  });
}

[[gnu::flatten]] void apply(const Update update, const Descent& descent, const Adadelta& rule) {
  const Average squares(update.buffers[0], rule.rho), moves(update.buffers[1], rule.rho);
  const Floats scale = constant(-descent.rate), epsilon = constant(rule.epsilon);
  descend(update, descent, [&](auto at, Floats value, Floats gradient) {
    const Floats ratio = (at.load(moves.buffer) + epsilon) / (squares.add(at, gradient * gradient) + epsilon);
    const Floats move = square_root(ratio) * gradient;
    moves.add(at, move * move);
    return fma(scale, move, value);
  });
}

// Cuts the updates into pieces, and gathers small ones, so that each chunk has about the same work.
struct Chunks {
  explicit Chunks(std::span<const Update> updates) {
    pieces.reserve(updates.size());
    int64_t gathered = 0;
    for (const Update& update : updates) {
      for (int64_t begin = 0; begin < update.count; begin += kElementsPerChunk) {
        if (gathered == 0) starts.push_back(pieces.size());
        Update& piece = pieces.emplace_back(update);
        piece.parameter += begin;
        piece.gradient += begin;
        for (float*& buffer : piece.buffers) buffer = buffer ? buffer + begin : nullptr;
        piece.count = std::min(kElementsPerChunk, update.count - begin);
        gathered = gathered + piece.count < kElementsPerChunk ? gathered + piece.count : 0;
      }
    }
    starts.push_back(pieces.size());
  }

  std::vector<Update> pieces;
  std::vector<size_t> starts;  // of each chunk in `pieces`, then the end of the last
};

}  // namespace

template <class Rule>
void optimizer_step(std::span<const Update> updates, const Descent& descent, const Rule& rule) {
  const Chunks chunks(updates);
  parallel_chunks(chunks.starts.size() - 1, [&](int64_t chunk) {
    for (size_t piece = chunks.starts[chunk]; piece < chunks.starts[chunk + 1]; ++piece) {
      apply(chunks.pieces[piece], descent, rule);
    }
  });
}

template void optimizer_step(std::span<const Update>, const Descent&, const Sgd&);
template void optimizer_step(std::span<const Update>, const Descent&, const Adam&);
template void optimizer_step(std::span<const Update>, const Descent&, const RmsProp&);
template void optimizer_step(std::span<const Update>, const Descent&, const Adagrad&);
template void optimizer_step(std::span<const Update>, const Descent&, const Adadelta&);

}  // namespace penlight::kernels
