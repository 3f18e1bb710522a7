// Factorisations and solutions in float32 and float64. These are whole tuned kernels: each declines other
// types, shapes that do not fit, and tensors without elements.
#include "kernels/linalg/linalg.h"

#include <array>
#include <cmath>
#include <numeric>

#include "python/bind.h"

namespace penlight {
namespace {

using kernels::Triangle;

// Pivots are int32, and so are the rows' numbers in vectors.
constexpr int64_t kMostSize = 1 << 30;

bool are_matrices(const Array& a) {
  return (a.dtype == DType::Float32 || a.dtype == DType::Float64) && a.dim() >= 2 && a.numel() > 0 &&
         std::max(a.size(-2), a.size(-1)) < kMostSize;
}
bool are_square(const Array& a) { return are_matrices(a) && a.size(-2) == a.size(-1); }

Dims batch_of(const Array& a) { return {a.sizes.begin(), a.sizes.end() - 2}; }

Dims joined(Dims batch, const Dims& rest) {
  for (const int64_t size : rest) batch.push_back(size);
  return batch;
}

template <class T>
kernels::Stack<T> stack_of(const Array& a, const Dims& batch) {
  const Dims strides = a.strides_over(joined(batch, {a.size(-2), a.size(-1)}));
  return {{a.data<const T>(), a.stride(-2), a.stride(-1)},
          a.size(-2),
          a.size(-1),
          batch,
          {strides.begin(), strides.end() - 2}};
}

// Calls `body(T{})` without the GIL if `largest` is large.
template <class Body>
void compute(const Array& largest, const Body& body) {
  const ReleaseGil unlocked(largest.numel() * std::min<int64_t>(largest.size(-2), 1024));
  largest.dtype == DType::Float32 ? body(float{}) : body(double{});
}

Maybe<std::tuple<Array, Array>> cholesky(const Array& a) {
  if (!are_square(a)) return kDeclined;
  const Array factors = Array::empty(a.sizes, a.dtype), info = Array::empty(batch_of(a), DType::Int32);
  compute(a, [&]<class T>(T) {
    kernels::cholesky(stack_of<T>(a, info.sizes), factors.data<T>(), info.data<int32_t>());
  });
  return std::tuple{factors, info};
}

Maybe<std::tuple<Array, Array, Array>> lu_factor(const Array& a) {
  if (!are_matrices(a)) return kDeclined;
  const Array packed = Array::empty(a.sizes, a.dtype), info = Array::empty(batch_of(a), DType::Int32);
  const Array pivots = Array::empty(joined(info.sizes, {std::min(a.size(-2), a.size(-1))}), DType::Int32);
  compute(a, [&]<class T>(T) {
    kernels::lu(stack_of<T>(a, info.sizes), packed.data<T>(), pivots.data<int32_t>(), info.data<int32_t>());
  });
  return std::tuple{packed, pivots, info};
}

Maybe<std::tuple<Array, Array, Array>> ldl_factor(const Array& a, PyObject*) {
  if (!are_square(a)) return kDeclined;
  const Array packed = Array::empty(a.sizes, a.dtype), info = Array::empty(batch_of(a), DType::Int32);
  const Array pivots = Array::empty(joined(info.sizes, {a.size(-1)}), DType::Int32);
  bool finite = false;
  compute(a, [&]<class T>(T) {
    finite = kernels::ldl(stack_of<T>(a, info.sizes), packed.data<T>(), pivots.data<int32_t>(),
                          info.data<int32_t>());
  });
  if (!finite) return kDeclined;
  return std::tuple{packed, pivots, info};
}

// The shape of the solutions, if there are any.
std::optional<Dims> solution_sizes(const Array& a, const Array& b) {
  if (!are_square(a) || !are_matrices(b) || a.dtype != b.dtype || a.size(-1) != b.size(-2)) return {};
  const std::optional<Dims> batch = broadcast_shapes(batch_of(a), batch_of(b));
  return batch ? std::optional(joined(*batch, {b.size(-2), b.size(-1)})) : std::nullopt;
}

Maybe<Array> solve_with(const Array& a, std::span<const Triangle> triangles, const Array& b,
                        std::optional<Array> pivots = {}) {
  const std::optional<Dims> sizes = solution_sizes(a, b);
  if (!sizes) return kDeclined;
  const Array x = Array::empty(*sizes, a.dtype);
  const Dims batch = batch_of(x);
  std::optional<kernels::Stack<int32_t>> exchanges;
  if (pivots) {
    pivots->sizes.push_back(1), pivots->strides.push_back(1);
    exchanges = stack_of<int32_t>(*pivots, batch);
  }
  compute(x, [&]<class T>(T) {
    kernels::substitute(stack_of<T>(a, batch), triangles, exchanges ? &*exchanges : nullptr,
                        stack_of<T>(b, batch), x.data<T>());
  });
  return x;
}

Maybe<Array> substitute(const Array& a, const Array& b, bool upper, bool unit) {
  return solve_with(a, std::array{Triangle{upper, unit}}, b);
}

Maybe<Array> cholesky_solve(const Array& b, const Array& l) {
  constexpr Triangle kTriangles[] = {{.upper = false}, {.upper = true, .transposed = true}};
  return solve_with(l, kTriangles, b);
}

Maybe<std::tuple<Array, Array>> solve(const Array& a, const Array& b) {
  if (!solution_sizes(a, b)) return kDeclined;
  const auto [packed, pivots, info] = *lu_factor(a).value;
  return std::tuple{*solve_with(packed, kernels::kTrianglesOfLu, b, pivots).value, info};
}

// Where each row comes from after the exchanges.
Maybe<Array> row_order(const Dense& pivots, int64_t rows) {
  if (pivots.dtype != DType::Int32 || !pivots.dim() || !pivots.numel() || pivots.size(-1) > rows)
    return kDeclined;
  const int64_t steps = pivots.size(-1);
  Dims sizes = pivots.sizes;
  sizes.back() = rows;
  const Array result = Array::empty(sizes, DType::Int64);
  const int32_t* others = pivots.data<int32_t>();
  for (int64_t *order = result.data<int64_t>(), *end = order + result.numel(); order < end; order += rows) {
    std::iota(order, order + rows, int64_t{0});
    for (int64_t step = 0; step < steps; ++step) {
      const int32_t other = *others++;
      if (other < 1 || other > rows) return kDeclined;
      std::swap(order[step], order[other - 1]);
    }
  }
  return result;
}

// Calls `finish(index, fraction, exponent)` with each determinant, whose two parts cannot overflow.
template <class T, class Finish>
void for_each_determinant(const Array& packed, const Array& pivots, const Finish& finish) {
  const int64_t size = packed.size(-1);
  const T* matrix = packed.data<T>();
  const int32_t* others = pivots.data<int32_t>();
  for (int64_t index = 0; index < pivots.numel() / size; ++index, matrix += size * size, others += size) {
    double fraction = 1;
    int64_t exponent = 0;
    const auto tamed = [&](double value) {
      if ((1e-100 < std::abs(value) && std::abs(value) < 1e100) || !std::isfinite(value)) return value;
      int power;
      value = std::frexp(value, &power);
      exponent += power;
      return value;
    };
    for (int64_t step = 0; step < size; ++step)
      fraction = tamed(fraction * tamed(matrix[step * (size + 1)]) * (others[step] == step + 1 ? 1 : -1));
    finish(index, fraction == 0 ? 0 : fraction, exponent);
  }
}

Maybe<Array> det(const Array& a) {
  if (!are_square(a)) return kDeclined;
  const auto factors = *lu_factor(a).value;
  const Array result = Array::empty(batch_of(a), a.dtype);
  compute(a, [&]<class T>(T) {
    for_each_determinant<T>(get<0>(factors), get<1>(factors),
                            [&](int64_t at, double fraction, int64_t power) {
                              result.data<T>()[at] = power ? std::scalbln(fraction, power) : fraction;
                            });
  });
  return result;
}

Maybe<std::tuple<Array, Array>> slogdet(const Array& a) {
  if (!are_square(a)) return kDeclined;
  const auto factors = *lu_factor(a).value;
  const Array signs = Array::empty(batch_of(a), a.dtype), logarithms = Array::empty(signs.sizes, a.dtype);
  compute(a, [&]<class T>(T) {
    for_each_determinant<T>(get<0>(factors), get<1>(factors),
                            [&](int64_t at, double fraction, int64_t power) {
                              signs.data<T>()[at] = fraction > 0 ? 1 : fraction < 0 ? -1 : fraction;
                              logarithms.data<T>()[at] = std::log(std::abs(fraction)) + power * M_LN2;
                            });
  });
  return std::tuple{signs, logarithms};
}

Maybe<std::tuple<Array, Array>> qr(const Array& a, PyObject* name) {
  const std::string_view mode = PyUnicode_Check(name) ? to_text(name) : "";
  if (!are_matrices(a) || (mode != "reduced" && mode != "complete" && mode != "r")) return kDeclined;
  const Dims batch = batch_of(a);
  const int64_t inner = mode == "complete" ? a.size(-2) : std::min(a.size(-2), a.size(-1));
  const Array q = Array::empty(mode == "r" ? Dims{0} : joined(batch, {a.size(-2), inner}), a.dtype);
  const Array r = Array::empty(joined(batch, {inner, a.size(-1)}), a.dtype);
  compute(a, [&]<class T>(T) {
    kernels::qr(stack_of<T>(a, batch), inner, q.numel() ? q.data<T>() : nullptr, r.data<T>());
  });
  return std::tuple{q, r};
}

bool suits_turns(const Array& a) {
  return a.dtype == DType::Float32 && std::min(a.size(-2), a.size(-1)) >= kernels::kLeastRowsForTurns &&
         std::max(a.size(-2), a.size(-1)) <= kernels::kMostRowsForTurns;
}

// The values of small matrices, and the values and vectors of middling ones in float32.
Maybe<std::tuple<Array, Array>> eigh(Array a, PyObject* name, bool vectors) {
  const std::string_view triangle = PyUnicode_Check(name) ? to_text(name) : "";
  if (!are_square(a)) return kDeclined;
  if (!suits_turns(a) && (vectors || a.size(-1) > kernels::kMostRowsForEigenvalues)) return kDeclined;
  if (triangle == "U" || triangle == "u") {
    std::swap(a.strides[a.dim() - 2], a.strides.back());
  } else if (triangle != "L" && triangle != "l") {
    return kDeclined;
  }
  const Dims batch = batch_of(a);
  const Array values = Array::empty(joined(batch, {a.size(-1)}), a.dtype);
  const Array basis = Array::empty(vectors ? a.sizes : Dims{0}, a.dtype);
  if (suits_turns(a)) {
    const ReleaseGil unlocked(a.numel() * a.size(-1));
    if (!kernels::symmetric_eigenvectors(stack_of<float>(a, batch), values.data<float>(),
                                         vectors ? basis.data<float>() : nullptr))
      return kDeclined;
  } else {
    compute(a, [&]<class T>(T) { kernels::symmetric_eigenvalues(stack_of<T>(a, batch), values.data<T>()); });
  }
  return std::tuple{values, basis};
}

// Middling matrices in float32. The kernel works out a whole square U, which a long matrix would not repay.
Maybe<std::tuple<Array, Array, Array>> svd(const Array& a, bool full, bool vectors) {
  if (!are_matrices(a) || !suits_turns(a)) return kDeclined;
  const int64_t rows = a.size(-2), columns = a.size(-1), count = std::min(rows, columns);
  if (std::max(rows, columns) > 2 * count) return kDeclined;
  const Dims batch = batch_of(a);
  const Array u = Array::empty(vectors ? joined(batch, {rows, full ? rows : count}) : Dims{0}, a.dtype);
  const Array vh =
      Array::empty(vectors ? joined(batch, {full ? columns : count, columns}) : Dims{0}, a.dtype);
  const Array values = Array::empty(joined(batch, {count}), a.dtype);
  const ReleaseGil unlocked(a.numel() * count);
  if (!kernels::singular_vectors(stack_of<float>(a, batch), full, vectors ? u.data<float>() : nullptr,
                                 values.data<float>(), vectors ? vh.data<float>() : nullptr))
    return kDeclined;
  return std::tuple{u, values, vh};
}

Maybe<Array> matrix_exp(const Array& a) {
  if (!are_square(a) || a.size(-1) == 1) return kDeclined;
  const Array result = Array::empty(a.sizes, a.dtype);
  compute(a, [&]<class T>(T) { kernels::exponential(stack_of<T>(a, batch_of(a)), result.data<T>()); });
  return result;
}

const Bindings bindings{
    bind<cholesky>("cholesky"),
    bind<cholesky_solve>("cholesky_solve"),
    bind<lu_factor>("lu_factor"),
    bind<substitute>("substitute"),
    bind<solve>("solve"),
    bind<det>("det"),
    bind<slogdet>("slogdet"),
    bind<qr>("qr"),
    bind<eigh>("eigh"),
    bind<matrix_exp>("matrix_exp"),
    bind<row_order>("row_order"),
    bind<svd>("svd"),
    bind<ldl_factor>("ldl_factor"),
};

}  // namespace
}  // namespace penlight
