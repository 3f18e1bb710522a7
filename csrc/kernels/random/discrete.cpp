#include "kernels/random/discrete.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace penlight::kernels {
namespace {

constexpr double kLeastRateToReject = 10;

// Counts the uniform numbers whose product stays above e^-rate.
double poisson_by_products(Twister& twister, double rate) {
  const double limit = std::exp(-rate);
  double count = 0;
  for (double product = twister.next_double(); product > limit; product *= twister.next_double()) ++count;
  return count;
}

// Transformed rejection with a squeeze (Hörmann, 1993).
double poisson_by_rejection(Twister& twister, double rate) {
  const double b = 0.931 + 2.53 * std::sqrt(rate), a = -0.059 + 0.02483 * b;
  const double hat_area = 1.1239 + 1.1328 / (b - 3.4), squeeze = 0.9277 - 3.6224 / (b - 2);
  while (true) {
    const double offset = twister.next_double() - 0.5, height = twister.next_double();
    const double margin = 0.5 - std::abs(offset);
    const double count = std::floor((2 * a / margin + b) * offset + rate + 0.43);
    if (margin >= 0.07 && height <= squeeze) return count;
    if (count < 0 || (margin < 0.013 && height > margin)) continue;
    const double log_mass = count * std::log(rate) - rate - std::lgamma(count + 1);
    if (std::log(height * hat_area / (a / (margin * margin) + b)) <= log_mass) return count;
  }
}

// Counts the geometric waits for a success that fit into the trials (Devroye, 1986).
double binomial_by_waiting(Twister& twister, double count, double p) {
  const double log_failure = std::log1p(-p);
  for (double successes = 0, trials = 0;; ++successes) {
    trials += std::ceil(std::log(twister.next_double()) / log_failure);
    if (trials > count) return successes;
  }
}

// log((n + step)! / n!), by Stirling's series where the two logarithms would cancel.
double log_factorial_ratio(double n, double step) {
  constexpr double kLeastForSeries = 1000;
  const double from = n + 1, to = from + step;
  if (std::min(from, to) < kLeastForSeries) return std::lgamma(to) - std::lgamma(from);
  return (n + 0.5) * std::log1p(step / from) + step * (std::log(to) - 1) + (1 / to - 1 / from) / 12;
}

// Transformed rejection with a squeeze (Hörmann, 1993).
double binomial_by_rejection(Twister& twister, double count, double p) {
  const double deviation = std::sqrt(count * p * (1 - p)), mode = std::floor((count + 1) * p);
  const double b = 1.15 + 2.53 * deviation, a = -0.0873 + 0.0248 * b + 0.01 * p;
  const double hat_height = (2.83 + 5.1 / b) * deviation, squeeze = 0.92 - 4.2 / b;
  while (true) {
    const double offset = twister.next_double() - 0.5, height = twister.next_double();
    const double margin = 0.5 - std::abs(offset);
    const double successes = std::floor((2 * a / margin + b) * offset + count * p + 0.5),
                 step = successes - mode;
    if (successes < 0 || successes > count) continue;
    if (margin >= 0.07 && height <= squeeze) return successes;
    const double log_ratio = step * std::log(p / (1 - p)) - log_factorial_ratio(mode, step) -
                             log_factorial_ratio(count - mode, -step);
    if (std::log(height * hat_height / (a / (margin * margin) + b)) <= log_ratio) return successes;
  }
}

}  // namespace

void draw_integers(Twister& twister, std::span<int64_t> out, int64_t low, uint64_t span, bool wide) {
  if (span == 0) {
    for (int64_t& value : out) value = twister.next64();
  } else if (wide || span >> 32) {
    for (int64_t& value : out) value = low + twister.next64() % span;
  } else {
    for (int64_t& value : out) value = low + twister.next32() % static_cast<uint32_t>(span);
  }
}

void draw_permutation(Twister& twister, std::span<int64_t> out) {
  // From here on the remainder of one word would favour small values by over a twentieth.
  const bool wide = out.size() >= UINT32_MAX / 20;
  std::iota(out.begin(), out.end(), 0);
  for (size_t at = 0; at + 1 < out.size(); ++at) {
    const size_t left = out.size() - at;
    const size_t step = wide ? twister.next64() % left : twister.next32() % static_cast<uint32_t>(left);
    std::swap(out[at], out[at + step]);
  }
}

double next_poisson(Twister& twister, double rate) {
  if (rate == 0 || !std::isfinite(rate)) return rate;
  return rate < kLeastRateToReject ? poisson_by_products(twister, rate) : poisson_by_rejection(twister, rate);
}

double next_binomial(Twister& twister, double count, double probability) {
  count = std::floor(count);
  if (count <= 0 || probability <= 0) return 0;
  if (probability >= 1) return count;
  if (!std::isfinite(count + probability)) return count * probability;
  const double p = std::min(probability, 1 - probability);
  const double rarer = count * p < kLeastRateToReject ? binomial_by_waiting(twister, count, p)
                                                      : binomial_by_rejection(twister, count, p);
  return probability > 0.5 ? count - rarer : rarer;
}

void choose_with_replacement(Twister& twister, std::span<const double> weights, std::span<int64_t> out) {
  std::vector<double> totals(weights.size());
  std::partial_sum(weights.begin(), weights.end(), totals.begin());
  const auto last_possible = std::ranges::lower_bound(totals, totals.back());
  for (int64_t& index : out) {
    const double mark = twister.next_double() * totals.back();
    index = std::upper_bound(totals.begin(), last_possible, mark) - totals.begin();
  }
}

// A race: each index arrives after an exponential time at the rate of its weight, and the first ones win.
void choose_without_replacement(Twister& twister, std::span<const double> weights, std::span<int64_t> out) {
  std::vector<std::pair<double, int64_t>> leaders;  // a heap of times and indices, the latest on top
  leaders.reserve(out.size());
  for (int64_t index = 0; index < std::ssize(weights); ++index) {
    const double unit = twister.next_double(), weight = weights[index];
    const bool full = leaders.size() == out.size();
    // -log(1 - unit) is at least `unit`, so most losers need no logarithm.
    if (full && (weight == 0 || unit >= leaders.front().first * weight)) continue;
    const double time = weight == 0 ? INFINITY : -std::log1p(-unit) / weight;
    if (full) {
      if (time >= leaders.front().first) continue;
      std::ranges::pop_heap(leaders);
      leaders.pop_back();
    }
    leaders.emplace_back(time, index);
    std::ranges::push_heap(leaders);
  }
  std::ranges::sort_heap(leaders);
  for (size_t at = 0; at < out.size(); ++at) out[at] = leaders[at].second;
}

}  // namespace penlight::kernels
