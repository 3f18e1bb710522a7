#include "kernels/random/continuous.h"

#include <cmath>
#include <numbers>

#include "kernels/vector_math.h"

namespace penlight::kernels {
namespace {

constexpr int64_t kBatch = 1024;  // elements that go through all stages while they are in the L1 cache
constexpr double kTurn = 2 * std::numbers::pi;

// At most kBatch numbers in [0, 1).
void draw_units(Twister& twister, float* out, int64_t count) {
  alignas(kVectorBytes) uint32_t words[kBatch];
  twister.fill({words, static_cast<size_t>(count)});
  for_each_vector<float>(count, [&](auto at) {
    const Ints digits = (Ints)(at.load(words) & Twister::kFloatBits);
    at.store(out, __builtin_convertvector(digits, Floats) * 0x1p-24f);
  });
}

void draw_units(Twister& twister, double* out, int64_t count) {
  alignas(kVectorBytes) uint64_t pairs[kBatch];
  twister.fill({reinterpret_cast<uint32_t*>(pairs), static_cast<size_t>(2 * count)});
  for_each_vector<double>(count, [&](auto at) {
    const Vec<uint64_t> pair = at.load(pairs);  // the first word of each is its high half
    const auto digits = (Vec<int64_t>)((pair << 32 | pair >> 32) & Twister::kDoubleBits);
    at.store(out, __builtin_convertvector(digits, Doubles) * 0x1p-53);
  });
}

// The Box-Muller transform, in place, of whole groups. A group's first half sets the radii, and its second
// half the angles.
template <class T>
void units_to_normal(T* values, int64_t count, T mean, T deviation) {
  constexpr int kHalf = kNormalGroup / 2;
  alignas(kVectorBytes) T first[kBatch / 2], second[kBatch / 2];
  for (int64_t at = 0; at < count / 2; at += kHalf) {
    std::memcpy(first + at, values + 2 * at, kHalf * sizeof(T));
    std::memcpy(second + at, values + 2 * at + kHalf, kHalf * sizeof(T));
  }
  for_each_vector<T>(count / 2, [&](auto at) {
    const Vec<T> radius = square_root(T{-2} * log(T{1} - at.load(first)));
    const Vec<T> angle = static_cast<T>(kTurn) * at.load(second);
    at.store(first, fma(radius * cos(angle), splat(deviation), splat(mean)));
    at.store(second, fma(radius * sin(angle), splat(deviation), splat(mean)));
  });
  for (int64_t at = 0; at < count / 2; at += kHalf) {
    std::memcpy(values + 2 * at, first + at, kHalf * sizeof(T));
    std::memcpy(values + 2 * at + kHalf, second + at, kHalf * sizeof(T));
  }
}

}  // namespace

template <class T>
void draw_uniform(Twister& twister, std::span<T> out, T low, T high) {
  for (int64_t done = 0; done < std::ssize(out); done += kBatch) {
    T* batch = out.data() + done;
    const int64_t count = std::min(kBatch, std::ssize(out) - done);
    draw_units(twister, batch, count);
    if (low == 0 && high == 1) continue;
    for_each_vector<T>(count, [=](auto at) {
      const Vec<T> value = fma(at.load(batch), splat(high - low), splat(low));
      at.store(batch, value < high ? value : splat(low));  // rounding can reach `high`
    });
  }
}

template <class T>
void draw_normal(Twister& twister, std::span<T> out, double mean, double deviation, bool skip_remainder) {
  const int64_t remainder = out.size() % kNormalGroup, whole = out.size() - remainder;
  if (whole == 0) {
    for (T& value : out) value = next_normal(twister) * deviation + mean;
    return;
  }
  auto draw = [&](T* values, int64_t count) {
    draw_units(twister, values, count);
    units_to_normal<T>(values, count, mean, deviation);
  };
  for (int64_t done = 0; done < whole; done += kBatch)
    draw(out.data() + done, std::min(kBatch, whole - done));
  if (remainder == 0) return;
  if (skip_remainder) draw_units(twister, out.data() + whole, remainder);
  draw(out.last(kNormalGroup).data(), kNormalGroup);
}

double next_normal(Twister& twister) {
  if (std::exchange(twister.has_spare_normal, 0)) return std::exchange(twister.spare_normal, 0);
  const double angle = kTurn * twister.next_double();
  const double radius = std::sqrt(2 * next_exponential(twister));
  twister.has_spare_normal = 1;
  twister.spare_normal = radius * std::sin(angle);
  return radius * std::cos(angle);
}

double next_exponential(Twister& twister) { return -std::log1p(-twister.next_double()); }

// The cube of a shifted normal number, by rejection (Marsaglia and Tsang, 2000).
double next_log_gamma(Twister& twister, double shape) {
  if (!(shape > 0 && shape < INFINITY)) return std::log(shape);
  if (shape < 1) {
    const double log_share = std::log(1 - twister.next_double()) / shape;
    return log_share + next_log_gamma(twister, shape + 1);
  }
  const double centre = shape - 1. / 3, spread = 1 / std::sqrt(9 * centre);
  while (true) {
    const double normal = next_normal(twister), root = 1 + spread * normal;
    if (root <= 0) continue;
    const double cube = root * root * root, square = normal * normal, height = 1 - twister.next_double();
    if (height < 1 - 0.0331 * square * square ||
        std::log(height) < square / 2 + centre * (1 - cube + std::log(cube)))
      return std::log(centre * cube);
  }
}

template void draw_uniform(Twister&, std::span<float>, float, float);
template void draw_uniform(Twister&, std::span<double>, double, double);
template void draw_normal(Twister&, std::span<float>, double, double, bool);
template void draw_normal(Twister&, std::span<double>, double, double, bool);

}  // namespace penlight::kernels
