// Orthogonal matrices, recorded as the reflections and rotations that they are products of. The rows of such
// a product do not depend on each other, so they are worked out one to a lane, a few vectors at a time.
#pragma once

#include <cmath>
#include <vector>

#include "kernels/linalg/batches.h"

namespace penlight::kernels {

// The reflection I - v v^T that takes a vector to `image` times the first unit vector.
// Its elements must be far from the limits of double, as those that come from floats are.
inline double make_mirror(int64_t count, const double* x, double* v) {
  Doubles sums{};
  for_each_vector<double>(count - 1, [&](auto at) { sums = fma(at.load(x + 1), at.load(x + 1), sums); });
  const double first = x[0], squares = sum_lanes(sums);
  if (squares < 1e-200) return std::fill_n(v, count, 0.0), first;
  const double image = -std::copysign(std::sqrt(squares + first * first), first);
  const double scale = 1 / std::sqrt(image * (image - first));
  for_each_vector<double>(count, [&](auto at) { at.store(v, at.load(x) * scale); });
  v[0] = (first - image) * scale;
  return image;
}

// The identity, times all the reflections, times all the rotations.
class Turns {
 public:
  explicit Turns(int64_t size) : size_(size) {}

  // `v` has the elements from `first` on.
  void reflect(int64_t first, const double* v) {
    firsts_.push_back(first);
    mirrors_.insert(mirrors_.end(), v, v + size_ - first);
  }

  // Makes room for the cosine and sine of a rotation of each pair of neighbours, from column `from` to column
  // `to`. With `a` the one nearer to `from`, (a, b) becomes (c a + s b, c b - s a).
  double* sweep(int64_t from, int64_t to) {
    const int64_t count = std::abs(to - from);
    sweeps_.push_back({from, count, to > from ? 1 : -1});
    angles_.resize(angles_.size() + 2 * count);
    return angles_.data() + angles_.size() - 2 * count;
  }

  // Column `i` of `out` is column `order[i]` of the product.
  void write(std::span<const int64_t> order, Matrix<float> out, Threads threads) const;

 private:
  struct Sweep {
    int64_t from, count, step;
  };

  int64_t size_;
  std::vector<int64_t> firsts_;
  std::vector<Sweep> sweeps_;
  std::vector<double> mirrors_, angles_;
};

}  // namespace penlight::kernels
