#include "kernels/pointwise/define.h"

namespace penlight::kernels {
namespace {

[[gnu::constructor]] void define_comparisons() {
  using enum Promote;
  define<kAllTypes, 2>("eq", Compare, []<class V>(V a, V b) { return truth<V>(a == b); });
  define<kAllTypes, 2>("ne", Compare, []<class V>(V a, V b) { return truth<V>(a != b); });
  define<kAllTypes, 2>("lt", Compare, []<class V>(V a, V b) { return truth<V>(a < b); });
  define<kAllTypes, 2>("le", Compare, []<class V>(V a, V b) { return truth<V>(a <= b); });
  define<kAllTypes, 2>("gt", Compare, []<class V>(V a, V b) { return truth<V>(a > b); });
  define<kAllTypes, 2>("ge", Compare, []<class V>(V a, V b) { return truth<V>(a >= b); });
  define<kAllTypes, 3>("_where", Common,
                       [](auto condition, auto a, auto b) { return condition != 0 ? a : b; });
}

}  // namespace
}  // namespace penlight::kernels
