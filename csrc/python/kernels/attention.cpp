// Fused attention in float32, and without gradients in the half types, for up to four dimensions and without
// dropout.
#include "kernels/attention.h"

#include <cmath>

#include "kernels/extensions.h"
#include "python/bind.h"
#include "python/taping.h"

namespace penlight {
namespace {

using kernels::Attention;
using kernels::Heads;

constexpr int kRank = 4;  // batch, heads, rows, width
// Only an expanded tensor has a larger size, and the kernels' arithmetic on it could overflow.
constexpr int64_t kLargestSize = INT32_MAX;

int64_t size_or_one(const Array& array, int dim) { return array.dim() + dim >= 0 ? array.size(dim) : 1; }

// Dimensions that are missing or of size one broadcast.
template <class T>
Heads<T> heads_of(const Array& array) {
  const auto stride = [&](int dim) { return size_or_one(array, dim) == 1 ? 0 : array.stride(dim); };
  return {{reinterpret_cast<T*>(array.bytes), stride(-2), stride(-1)}, stride(-4), stride(-3)};
}

struct Call {
  Attention attention;
  int rank;

  Dims sizes(int64_t heads, int64_t rows, int64_t width) const {
    const int64_t all[kRank] = {attention.batch, heads, rows, width};
    return {all + kRank - rank, all + kRank};
  }
  Dims out_sizes() const { return sizes(attention.heads, attention.queries, attention.value_width); }
  Dims statistics_sizes() const {
    return sizes(attention.heads, kernels::kStatisticsPerQuery, attention.queries);
  }
  int64_t work() const {
    const double rows = double(attention.batch) * attention.heads * attention.queries;
    return std::min<double>(rows * attention.keys * (attention.key_width + attention.value_width),
                            kLargestSize);
  }
};

std::optional<Call> plan(const Array& query, const Array& key, const Array& value,
                         const std::optional<Array>& mask, bool causal, std::optional<double> scale,
                         bool grouped, DType dtype = DType::Float32) {
  Call call{};
  Attention& attention = call.attention;
  for (const Array* operand : {&query, &key, &value}) {
    if (operand->dtype != dtype || operand->dim() < 2 + grouped || operand->dim() > kRank) return {};
    if (operand->numel() == 0 || std::ranges::max(operand->sizes) > kLargestSize) return {};
    call.rank = std::max(call.rank, operand->dim());
    attention.batch = std::max(attention.batch, size_or_one(*operand, -4));
  }
  for (const Array* operand : {&query, &key, &value}) {
    if (size_or_one(*operand, -4) != 1 && operand->size(-4) != attention.batch) return {};
  }
  attention.heads = size_or_one(query, -3);
  attention.key_heads = size_or_one(key, -3);
  attention.queries = query.size(-2);
  attention.keys = key.size(-2);
  attention.key_width = key.size(-1);
  attention.value_width = value.size(-1);
  const bool shared = attention.key_heads == 1 || (grouped && attention.heads % attention.key_heads == 0);
  if ((attention.key_heads != attention.heads && !shared) || size_or_one(value, -3) != attention.key_heads ||
      query.size(-1) != attention.key_width || value.size(-2) != attention.keys) {
    return {};
  }
  if (mask) {
    const Dims scores = call.sizes(attention.heads, attention.queries, attention.keys);
    if (broadcast_shapes(mask->sizes, scores) != scores) return {};
    if (mask->dtype == DType::Float32) {
      attention.bias = heads_of<const float>(*mask);
    } else if (mask->dtype == DType::Bool) {
      attention.allowed = heads_of<const uint8_t>(*mask);
    } else {
      return {};
    }
  }
  attention.query = heads_of<const float>(query);
  attention.key = heads_of<const float>(key);
  attention.value = heads_of<const float>(value);
  attention.scale = scale.value_or(1 / std::sqrt(double(attention.key_width)));
  attention.causal = causal;
  return call;
}

// With contiguous rows, and otherwise in the order of `model`, so that heads which were split off by a view
// can be joined again by one.
Array empty_in_order_of(const Array& model, const Dims& sizes) {
  if (model.dim() == kRank && model.sizes == sizes) {
    const Geometry* const models[] = {&model};
    const Dims strides = strides_like(sizes, models);
    if (strides.back() == 1) return Array::empty(sizes, strides, DType::Float32);
  }
  return Array::empty(sizes, DType::Float32);
}

template <bool kForGradients>
Maybe<std::tuple<Array, Array>> attention_forward(const Array& query, const Array& key, const Array& value,
                                                  const std::optional<Array>& mask, double dropout,
                                                  bool causal, std::optional<double> scale, bool grouped) {
  const std::optional<Call> call = plan(query, key, value, mask, causal, scale, grouped);
  if (!call || dropout != 0) return kDeclined;
  const Array out = empty_in_order_of(query, call->out_sizes());
  const Array statistics = Array::empty(call->statistics_sizes(), DType::Float32);
  const ReleaseGil unlocked(call->work());
  if (kForGradients && (mask || causal) && !kernels::has_finite_query_and_key(call->attention))
    return kDeclined;
  const bool finite = kernels::attend(call->attention, heads_of<float>(out), statistics.data<float>());
  // The cause may be a hidden key or value, which the kernel multiplies by zero and the definition leaves
  // out.
  if (!finite && (mask || causal)) return kDeclined;
  return std::tuple{out, statistics};
}

// A copy of what is not repeated.
Array widened(Array array) {
  const Dims sizes = array.sizes;
  for (int dim = 0; dim < array.dim(); ++dim) {
    if (array.strides[dim] == 0) array.sizes[dim] = std::min<int64_t>(sizes[dim], 1);
  }
  array = array.converted(DType::Float32);
  array.strides = array.strides_over(sizes);
  array.sizes = sizes;
  return array;
}

// Bfloat16 rows of even width, as half as many floats.
Array in_pairs(Array rows) {
  const auto is_even = [](int64_t number) { return number % 2 == 0; };
  if (rows.stride(-1) != 1 || !std::all_of(rows.strides.begin(), rows.strides.end() - 1, is_even) ||
      reinterpret_cast<uintptr_t>(rows.bytes) % sizeof(float)) {
    const Array dense = Array::empty(rows.sizes, rows.dtype);
    copy(dense, rows);
    rows = dense;
  }
  for (int64_t& stride : rows.strides) stride /= 2;
  rows.strides.back() = 1;
  rows.sizes.back() /= 2;
  return rows;
}

Maybe<Array> attend_halves(Array query, Array key, Array value, std::optional<Array> mask, bool causal,
                           std::optional<double> scale, bool grouped) {
  constexpr int64_t kLeastPairedQueries = 32;
  const DType dtype = query.dtype;
  if (mask && mask->dtype == dtype) mask = widened(*mask);
  std::optional<Call> call = plan(query, key, value, mask, causal, scale, grouped, dtype);
  if (!call) return kDeclined;
  Attention& attention = call->attention;
  const Array out = empty_in_order_of(query, call->out_sizes());
  const Array statistics = Array::empty(call->statistics_sizes(), DType::Float32);
  const ReleaseGil unlocked(call->work());
  attention.is_paired = dtype == DType::BFloat16 && kernels::has_bfloat16_dots() &&
                        attention.key_width % 2 == 0 && attention.queries >= kLeastPairedQueries;
  if (attention.is_paired) {
    const Array rows = value.stride(-1) == 1 ? value : value.contiguous();
    value = Array::empty(
        {attention.batch, attention.key_heads, ceil_div(attention.keys, 2), attention.value_width},
        DType::Float32);
    kernels::pair_values(attention, heads_of<const BFloat16>(rows), value.data<float>());
    attention.key_width /= 2;
  } else {
    value = widened(value);
  }
  for (Array* operand : {&query, &key})
    *operand = attention.is_paired ? in_pairs(*operand) : widened(*operand);
  attention.query = heads_of<const float>(query);
  attention.key = heads_of<const float>(key);
  attention.value = heads_of<const float>(value);
  if (!kernels::attend(attention, heads_of<float>(out), statistics.data<float>()) && (mask || causal))
    return kDeclined;
  const Array result = Array::empty(out.sizes, out.strides, dtype);
  copy(result, out);
  return result;
}

Maybe<Array> attention(const Array& query, const Array& key, const Array& value,
                       const std::optional<Array>& mask, double dropout, bool causal,
                       std::optional<double> scale, bool grouped) {
  if (query.dtype != DType::Float32 && is_single_or_half(query.dtype) && dropout == 0)
    return attend_halves(query, key, value, mask, causal, scale, grouped);
  const auto results = attention_forward<false>(query, key, value, mask, dropout, causal, scale, grouped);
  if (!results.value) return kDeclined;
  return std::get<0>(*results.value);
}

// Each gradient has the whole batch, whether or not its operand was broadcast.
std::tuple<Array, Array, Array> attention_backward(const Array& gradient, const Array& out,
                                                   const Dense& statistics, const Array& query,
                                                   const Array& key, const Array& value,
                                                   const std::optional<Array>& mask, bool causal,
                                                   std::optional<double> scale, bool grouped) {
  const std::optional<Call> call = plan(query, key, value, mask, causal, scale, grouped);
  if (!call || out.sizes != call->out_sizes() || gradient.sizes != out.sizes || out.dtype != DType::Float32 ||
      gradient.dtype != DType::Float32 || statistics.sizes != call->statistics_sizes()) {
    fail("attention_backward needs the operands and results of one call of attention_forward");
  }
  const Attention& attention = call->attention;
  const Array of_query =
      empty_in_order_of(query, call->sizes(attention.heads, attention.queries, attention.key_width));
  const Array of_key =
      empty_in_order_of(key, call->sizes(attention.key_heads, attention.keys, attention.key_width));
  const Array of_value =
      empty_in_order_of(value, call->sizes(attention.key_heads, attention.keys, attention.value_width));
  const float* saved = statistics.data<const float>();
  const ReleaseGil unlocked(call->work());
  kernels::attend_backward(attention, heads_of<const float>(out), saved, heads_of<const float>(gradient),
                           {heads_of<float>(of_query), heads_of<float>(of_key), heads_of<float>(of_value)});
  return {of_query, of_key, of_value};
}

const Bindings bindings{
    bind_taped<attention>("attention"),
    bind<attention_forward<true>>("attention_forward"),
    bind<attention_backward>("attention_backward"),
};

}  // namespace
}  // namespace penlight
