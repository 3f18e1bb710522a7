// The recursive half of a filter.
#include "core/thread_pool.h"
#include "python/kernels/reducing.h"

namespace penlight {
namespace {

// Each row of `output` starts with `order - 1` earlier values. Each later one becomes the input's, less the
// product of the coefficients with the window of `output` that ends at it.
void feed_back(const Dense& input, const Dense& coefficients, const Mutable& output) {
  if (input.dim() != 3 || coefficients.dim() != 2 || coefficients.size(0) != input.size(1) ||
      coefficients.size(1) < 1 ||
      output.sizes != Dims{input.size(0), input.size(1), input.size(2) + coefficients.size(1) - 1})
    fail(
        "a filter needs an input (batch, channels, time), coefficients (channels, order) and an output "
        "(batch, channels, time + order - 1)");
  if (input.numel() == 0) return;
  const int64_t channels = input.size(1), steps = input.size(2), last = coefficients.size(1) - 1;
  const ReleaseGil unlocked(input.numel() * 8);
  with_real_type(input.dtype, [&]<class T>(T) {
    parallel_chunks(input.size(0) * channels, [&](int64_t row) {
      const T *given = input.data<T>() + row * steps,
              *weights = coefficients.data<T>() + row % channels * (last + 1);
      T* window = output.data<T>() + row * (steps + last);
      // The newest value comes last and stays in a register, so a step waits for one product and one sum.
      T newest = last ? window[last - 1] : 0;
      const T newest_weight = last ? weights[last - 1] : 0;
      for (int64_t step = 0; step < steps; ++step, ++window) {
        T value = given[step] - weights[last] * window[last];
        for (int64_t at = 0; at < last - 1; ++at) value -= weights[at] * window[at];
        window[last] = newest = last ? value - newest_weight * newest : value;
      }
    });
  });
}

const Bindings bindings{bind<feed_back>("feed_back")};

}  // namespace
}  // namespace penlight
