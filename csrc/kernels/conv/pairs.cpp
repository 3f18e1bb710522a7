#include "kernels/conv/pairs.h"

#include "kernels/conv/direct.h"
#include "kernels/conv/panel.h"
#include "kernels/conv/weight_gradient.h"
#include "kernels/extensions.h"
#include "kernels/gemm_tile.h"

namespace penlight::kernels::conv {
namespace {

constexpr int64_t kRunLength = 1 << 13;

}  // namespace

std::optional<Shape> paired_for_transposed(const Shape& shape, Rounding rounding) {
  if (!has_bfloat16_dots() || shape.out_channels % 2) return std::nullopt;
  Shape paired = shape;
  paired.out_channels /= 2;
  paired.is_paired = true;
  const Plan plain(shape, Direction::kTransposed, rounding);
  const bool gains =
      plain.is_direct() && Plan(paired, Direction::kTransposed, rounding).cost() < plain.cost();
  return gains ? std::optional(paired) : std::nullopt;
}

std::optional<Shape> paired_for_weight_gradient(const Shape& shape, Rounding rounding) {
  if (!has_bfloat16_dots() || (rounding == Rounding::kTiled && may_take_winograd(shape))) return std::nullopt;
  Shape paired = shape;
  paired.batch = ceil_div(shape.batch, 2);
  paired.is_paired = true;
  const auto cost = [](const Shape& of) { return direct_weight_gradient_cost({of, Direction::kForward}); };
  return cost(paired) < cost(shape) ? std::optional(paired) : std::nullopt;
}

void pair_rows(const BFloat16* from, int64_t rows, int64_t length, float* to) {
  const int64_t runs = ceil_div(length, kRunLength);
  parallel_for(ceil_div(rows, 2) * runs, kRunLength / length, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t pair = task / runs, first = task % runs * kRunLength;
      const BFloat16* even = from + 2 * pair * length + first;
      for_each_vector<float>(std::min(kRunLength, length - first), [&](auto at) {
        const Floats odd = 2 * pair + 1 < rows ? load_widened(even + length, at) : Floats{};
        at.store(to + pair * length + first, as_pairs(load_widened(even, at), odd));
      });
    }
  });
}

}  // namespace penlight::kernels::conv
