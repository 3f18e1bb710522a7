#include "kernels/linalg/turns.h"

namespace penlight::kernels {
namespace {

// One column of a strip of rows. Two vectors hide the latency of a multiply-add.
struct Column {
  Doubles low, high;
};
constexpr int64_t kStrip = 2 * kLanes<double>;

PENLIGHT_INLINE Column plus_times(Column sum, double factor, Column x) {
  return {fma(splat(factor), x.low, sum.low), fma(splat(factor), x.high, sum.high)};
}

void reflect_strip(int64_t count, const double* v, Column* columns) {
  Column even{}, odd{};
  int64_t at = 0;
  for (; at + 1 < count; at += 2)
    even = plus_times(even, v[at], columns[at]), odd = plus_times(odd, v[at + 1], columns[at + 1]);
  if (at < count) even = plus_times(even, v[at], columns[at]);
  const Column amount{-(even.low + odd.low), -(even.high + odd.high)};
  for (at = 0; at < count; ++at) {
    const Column moved = plus_times(columns[at], v[at], amount);
    columns[at].low = moved.low, columns[at].high = moved.high;
  }
}

void rotate_strip(int64_t count, int64_t step, const double* angles, Column* column) {
  Doubles low = column->low, high = column->high;
  for (; count > 0; --count, column += step, angles += 2) {
    const Doubles c = splat(angles[0]), s = splat(angles[1]), a = column[step].low, b = column[step].high;
    column->low = fma(c, low, s * a), column->high = fma(c, high, s * b);
    low = fma(-s, low, c * a), high = fma(-s, high, c * b);
  }
  column->low = low, column->high = high;
}

}  // namespace

void Turns::write(std::span<const int64_t> order, Matrix<float> out, Threads threads) const {
  const int64_t strips = ceil_div(size_, kStrip);
  parallel_for(strips, threads == Threads::Pool ? 1 : strips, [&](int64_t begin, int64_t end) {
    const Scratch<double> memory(2 * size_ * kStrip);
    Column *const columns = reinterpret_cast<Column*>(memory.data()), *const sorted = columns + size_;
    for (int64_t row = begin * kStrip; row < end * kStrip; row += kStrip) {
      const int64_t rows = std::min(kStrip, size_ - row);
      std::fill_n(memory.data(), size_ * kStrip, 0.0);
      for (int64_t lane = 0; lane < rows; ++lane) memory.data()[(row + lane) * kStrip + lane] = 1;
      const double *v = mirrors_.data(), *angles = angles_.data();
      for (const int64_t first : firsts_) {
        reflect_strip(size_ - first, v, columns + first);
        v += size_ - first;
      }
      for (const auto& [from, count, step] : sweeps_)
        rotate_strip(count, step, angles, columns + from), angles += 2 * count;
      for (size_t at = 0; at < order.size(); ++at) sorted[at] = columns[order[at]];
      copy_matrix<double, float>(rows, order.size(), {reinterpret_cast<double*>(sorted), 1, kStrip},
                                 out.from(row, 0));
    }
  });
}

}  // namespace penlight::kernels
