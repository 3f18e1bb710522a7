// __builtin_shufflevector, which GCC has from version 12. CMakeLists.txt gives this to older ones' kernels.
#pragma once

#include <type_traits>

namespace penlight::kernels {

// The lanes are constants once this is inlined, so it becomes the same instructions.
template <class V, class... Lanes>
[[gnu::always_inline]] inline auto pick_lanes(V a, V b, Lanes... lanes) {
  using Element = std::remove_cvref_t<decltype(a[0])>;
  constexpr int kCount = sizeof(V) / sizeof(Element);
  if constexpr (sizeof...(lanes) == kCount) {
    using Mask = decltype(a < b);
    return __builtin_shuffle(a, b, Mask{static_cast<std::remove_cvref_t<decltype(Mask{}[0])>>(lanes)...});
  } else {
    typedef Element Result __attribute__((vector_size(sizeof...(lanes) * sizeof(Element))));
    return Result{(lanes < kCount ? a : b)[lanes % kCount]...};
  }
}

}  // namespace penlight::kernels

#define __builtin_shufflevector ::penlight::kernels::pick_lanes
