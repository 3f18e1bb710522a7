// Evenly spaced numbers, for arange and linspace.
#include "python/bind.h"

namespace penlight {
namespace {

Array integer_progression(int64_t count, int64_t start, int64_t step) {
  const Array result = Array::empty({count}, DType::Int64);
  int64_t* values = result.data<int64_t>();
  // Unsigned, because the product may wrap although the sum is in range.
  for (int64_t at = 0; at < count; ++at) values[at] = start + static_cast<uint64_t>(at) * step;
  return result;
}

Array real_progression(int64_t count, double start, double step) {
  const Array result = Array::empty({count}, DType::Float64);
  double* values = result.data<double>();
  if (count > 0) values[0] = start;  // even if the step is infinite
  for (int64_t at = 1; at < count; ++at) values[at] = start + at * step;
  return result;
}

const Bindings bindings{
    bind<integer_progression>("integer_progression"),
    bind<real_progression>("real_progression"),
};

}  // namespace
}  // namespace penlight
