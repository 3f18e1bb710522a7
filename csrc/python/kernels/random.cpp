// Random numbers. A draw keeps the GIL while it uses the generator, so threads that share one get whole,
// separate parts of its stream. A fill goes in logical order, and leaves the counting of the write to the
// dispatcher.
#include <cmath>
#include <numbers>

#include "core/recorder.h"
#include "kernels/random/continuous.h"
#include "kernels/random/discrete.h"
#include "kernels/random/dropout.h"
#include "python/bind.h"

namespace penlight {
namespace {

using kernels::Twister;

Twister& twister_in(const Array& state) {
  const bool fits = state.sizes == Dims{sizeof(Twister)} && state.is_contiguous();
  if (!fits || state.buffer->is_borrowed() || state.bytes != state.buffer->data())
    fail("expected the state of a generator");
  if (Recorder::current) Recorder::current->is_spoilt = true;  // a tape would repeat the numbers
  return *reinterpret_cast<Twister*>(state.data<uint8_t>());
}

Array seeded_twister(int64_t seed) {
  const Array state = Array::empty({sizeof(Twister)}, DType::UInt8);
  twister_in(state).seed(seed);
  return state;
}

template <class T>
std::span<T> elements(const Array& array) {
  return {array.data<T>(), static_cast<size_t>(array.numel())};
}

// Has `draw` make the target's elements as T, in its own memory where that will do.
template <class T, class Draw>
void fill(Tensor* target, const Draw& draw) {
  target->prepare_write();
  if (target->is_meta()) return;
  const bool direct = target->is_cpu() && target->dtype == dtype_of<T>() && target->is_contiguous() &&
                      !target->lazy && reinterpret_cast<uintptr_t>(target->raw().bytes) % alignof(T) == 0;
  const Array values = direct ? target->raw() : Array::empty(target->sizes, dtype_of<T>());
  draw(elements<T>(values));
  if (!direct) store_values(*target, values);
}

template <class Narrow>
void fill_uniform_narrow(Tensor* target, Twister& twister, float low, float high) {
  fill<float>(target, [&](std::span<float> out) {
    kernels::draw_uniform(twister, out, low, high);
    const float limit{Narrow(high)};
    for (float& value : out) value = float{Narrow(value)} < limit ? value : low;
  });
}

void fill_uniform(Tensor* target, const Array& state, double low, double high) {
  Twister& twister = twister_in(state);
  auto draw = [&]<class T>(std::span<T> out) { kernels::draw_uniform<T>(twister, out, low, high); };
  switch (target->dtype) {
    case DType::Float16: return fill_uniform_narrow<Half>(target, twister, low, high);
    case DType::BFloat16: return fill_uniform_narrow<BFloat16>(target, twister, low, high);
    case DType::Float64: return fill<double>(target, draw);
    default: return fill<float>(target, draw);
  }
}

void fill_normal(Tensor* target, const Array& state, double mean, double deviation) {
  Twister& twister = twister_in(state);
  auto draw = [&](auto out) {
    kernels::draw_normal(twister, out, mean, deviation, item_size(target->dtype) > 2);
  };
  target->dtype == DType::Float64 ? fill<double>(target, draw) : fill<float>(target, draw);
}

// From `low` to `last`, both included.
void fill_integers(Tensor* target, const Array& state, int64_t low, int64_t last, bool wide) {
  Twister& twister = twister_in(state);
  fill<int64_t>(target, [&](auto out) { kernels::draw_integers(twister, out, low, last - low + 1, wide); });
}

void fill_permutation(Tensor* target, const Array& state) {
  Twister& twister = twister_in(state);
  fill<int64_t>(target, [&](auto out) { kernels::draw_permutation(twister, out); });
}

// The distributions that make each element from one draw in float64, as `kNext(twister, a, b)`.
template <double (*kNext)(Twister&, double, double)>
void fill_each(Tensor* target, const Array& state, double a, double b) {
  Twister& twister = twister_in(state);
  fill<double>(target, [&](std::span<double> out) {
    for (double& value : out) value = kNext(twister, a, b);
  });
}

double bernoulli(Twister& twister, double p, double) { return twister.next_double() < p; }
double exponential(Twister& twister, double rate, double) {
  return kernels::next_exponential(twister) * (1 / rate);
}
double geometric(Twister& twister, double p, double) {
  return std::ceil(std::log(twister.next_double()) / std::log1p(-p));
}
double cauchy(Twister& twister, double median, double width) {
  return median + width * std::tan(std::numbers::pi * (twister.next_double() - 0.5));
}
double log_normal(Twister& twister, double mean, double deviation) {
  return std::exp(kernels::next_normal(twister) * deviation + mean);
}

// A tensor's values as contiguous float64, if all of them lie in [0, most].
Array checked_parameters(const Array& given, double most, std::string_view requirement) {
  const Array values = given.converted(DType::Float64).contiguous();
  for (double value : elements<double>(values)) {
    if (!(value >= 0 && value <= most)) fail(requirement, ", but one is ", value);
  }
  return values;
}

void fill_bernoulli_each(Tensor* target, const Array& state, const Array& chances) {
  Twister& twister = twister_in(state);
  if (chances.sizes != target->sizes) fail("expected one probability for each element");
  const Array values = checked_parameters(chances, 1, "probabilities must lie between 0 and 1");
  fill<float>(target, [&](std::span<float> out) {
    const double* chance = values.data<double>();
    const bool wide = chances.dtype == DType::Float64;
    for (float& value : out) value = (wide ? twister.next_double() : twister.next_float()) < *chance++;
  });
}

void fill_poisson(Tensor* target, const Array& state, const Array& rates) {
  Twister& twister = twister_in(state);
  if (rates.sizes != target->sizes) fail("expected one rate for each element");
  const Array values = checked_parameters(rates, INFINITY, "Poisson rates must be 0 or more");
  fill<double>(target, [&](std::span<double> out) {
    const double* rate = values.data<double>();
    for (double& value : out) value = kernels::next_poisson(twister, *rate++);
  });
}

void fill_log_gamma(Tensor* target, const Array& state, const Array& shapes) {
  Twister& twister = twister_in(state);
  if (shapes.sizes != target->sizes) fail("expected one shape for each element");
  const Array values = shapes.converted(DType::Float64).contiguous();
  fill<double>(target, [&](std::span<double> out) {
    const double* shape = values.data<double>();
    for (double& value : out) value = kernels::next_log_gamma(twister, *shape++);
  });
}

void fill_binomial(Tensor* target, const Array& state, const Array& counts, const Array& probabilities) {
  Twister& twister = twister_in(state);
  if (counts.sizes != target->sizes || probabilities.sizes != target->sizes)
    fail("expected one count and one probability for each element");
  const Array trials = counts.converted(DType::Float64).contiguous(),
              chances = probabilities.converted(DType::Float64).contiguous();
  fill<double>(target, [&](std::span<double> out) {
    const double *count = trials.data<double>(), *chance = chances.data<double>();
    for (double& value : out) value = kernels::next_binomial(twister, *count++, *chance++);
  });
}

// `count` indices for each row of a matrix of weights.
Array multinomial(const Array& weights, const Array& state, int64_t count, bool replacement) {
  Twister& twister = twister_in(state);
  if (weights.dim() != 2 || count < 1 || (!replacement && count > weights.sizes[1]))
    fail("cannot choose ", count, " from each row of weights of shape ", weights.sizes);
  const Array values = checked_parameters(weights, std::numeric_limits<double>::max(),
                                          "multinomial: the weights must be finite and 0 or more");
  const int64_t rows = weights.sizes[0], width = weights.sizes[1];
  auto row = [&](int64_t at) { return elements<double>(values).subspan(at * width, width); };
  for (int64_t at = 0; at < rows; ++at) {
    if (std::ranges::none_of(row(at), [](double weight) { return weight > 0; }))
      fail("multinomial: the weights of row ", at, " are all zero, so nothing can be chosen");
  }
  const Array result = Array::empty({rows, count}, DType::Int64);
  const auto choose = replacement ? kernels::choose_with_replacement : kernels::choose_without_replacement;
  for (int64_t at = 0; at < rows; ++at) {
    choose(twister, row(at), elements<int64_t>(result).subspan(at * count, count));
  }
  return result;
}

int64_t draw_key(const Array& state) { return twister_in(state).next64(); }

Array drop(const Dense& input, int64_t key, double p, double scale) {
  if (!(p >= 0 && p < 1)) fail("expected a probability under 1, but got ", p);
  const float* values = input.data<float>();
  const Array result = Array::empty(input.sizes, DType::Float32);
  ReleaseGil released(input.numel());
  kernels::drop(values, result.data<float>(), input.numel(), key, p, scale);
  return result;
}

const Bindings bindings{
    bind<seeded_twister>("seeded_twister"),
    bind<fill_uniform>("fill_uniform"),
    bind<fill_normal>("fill_normal"),
    bind<fill_integers>("fill_integers"),
    bind<fill_permutation>("fill_permutation"),
    bind<fill_each<bernoulli>>("fill_bernoulli"),
    bind<fill_each<exponential>>("fill_exponential"),
    bind<fill_each<geometric>>("fill_geometric"),
    bind<fill_each<cauchy>>("fill_cauchy"),
    bind<fill_each<log_normal>>("fill_log_normal"),
    bind<fill_bernoulli_each>("fill_bernoulli_each"),
    bind<fill_poisson>("fill_poisson"),
    bind<fill_log_gamma>("fill_log_gamma"),
    bind<fill_binomial>("fill_binomial"),
    bind<multinomial>("multinomial"),
    bind<draw_key>("draw_key"),
    bind<drop>("drop"),
};

}  // namespace
}  // namespace penlight
