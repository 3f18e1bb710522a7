// Fourier transforms over several dimensions. These are whole tuned kernels.
#include "kernels/fft/fft.h"

#include <cmath>

#include "python/bind.h"

namespace penlight {
namespace {

using kernels::Fourier;

constexpr int64_t kWorkPerPoint = 8;

bool is_complex(const Array& array) { return category(array.dtype) == Category::Complex; }
bool is_double(const Array& array) {
  return array.dtype == DType::Float64 || array.dtype == DType::Complex128;
}

bool can_transform(const Array& input, const Dims& dims) {
  return input.dtype >= DType::Float32 && input.numel() > 0 && !dims.empty() &&
         std::ranges::all_of(dims, [&](int64_t dim) { return 0 <= dim && dim < input.dim(); });
}

double scale_for(std::string_view norm, bool inverse, const Dims& signal, const Dims& dims) {
  double points = 1;
  for (const int64_t dim : dims) points *= signal[dim];
  return norm == "ortho" ? 1 / std::sqrt(points) : (norm == "backward") == inverse ? 1 / points : 1;
}

template <class T>
kernels::Lines<T> lines_of(const Array& array, int dim) {
  Dims strides = array.strides;
  for (int64_t& stride : strides) stride *= is_complex(array) ? 2 : 1;
  const int64_t step = strides[dim];
  strides.erase(dim);
  return {reinterpret_cast<T*>(array.bytes), step, strides};
}

void transform(Fourier kind, const Array& from, const Array& to, int dim, double scale,
               const void* window = nullptr) {
  Dims batch = from.sizes;
  batch.erase(dim);
  const auto run = [&]<class T>(T factor) {
    kernels::Lines<const T> lines = lines_of<const T>(from, dim);
    lines.window = static_cast<const T*>(window);
    kernels::fft(kind, std::max(from.sizes[dim], to.sizes[dim]), batch, lines, lines_of<T>(to, dim), factor);
  };
  is_double(from) ? run(scale) : run(float(scale));
}

// Complex and real signals both start with the last of `dims`, and go on in place.
Array spectrum(Fourier first, Fourier others, const Array& input, const Dims& dims, double scale,
               const void* window = nullptr) {
  Dims sizes = input.sizes;
  if (first == Fourier::RealForward) sizes[dims.back()] = sizes[dims.back()] / 2 + 1;
  const Array out = Array::empty(sizes, is_double(input) ? DType::Complex128 : DType::Complex64);
  const ReleaseGil unlocked(out.numel() * kWorkPerPoint);
  transform(first, input, out, dims.back(), scale, window);
  for (int at = dims.size() - 2; at >= 0; --at) transform(others, out, out, dims[at], 1);
  return out;
}

Maybe<Array> fft(const Array& input, const Dims& dims, std::string_view norm, bool inverse) {
  if (!can_transform(input, dims)) return kDeclined;
  const Fourier kind = inverse ? Fourier::Inverse : Fourier::Forward;
  return spectrum(kind, kind, input.converted(promote_types(input.dtype, DType::Complex64)), dims,
                  scale_for(norm, inverse, input.sizes, dims));
}

Maybe<Array> rfft(const Array& input, const Dims& dims, std::string_view norm) {
  if (!can_transform(input, dims) || is_complex(input)) return kDeclined;
  return spectrum(Fourier::RealForward, Fourier::Forward, input, dims,
                  scale_for(norm, false, input.sizes, dims));
}

Maybe<Array> windowed_rfft(const Array& frames, const Dense& window, std::string_view norm) {
  const Dims dims{frames.dim() - 1};
  if (!can_transform(frames, dims) || is_complex(frames) || window.dtype != frames.dtype ||
      window.sizes != Dims{frames.size(-1)} ||
      !kernels::takes_window(window.numel(), frames.numel() / window.numel())) {
    return kDeclined;
  }
  return spectrum(Fourier::RealForward, Fourier::Forward, frames, dims,
                  scale_for(norm, false, frames.sizes, dims), window.bytes);
}

Maybe<Array> irfft(Array input, Dims dims, std::string_view norm, int64_t size) {
  if (!can_transform(input, dims) || !is_complex(input)) return kDeclined;
  const int last = dims.back();
  if (size < 1 || input.sizes[last] != size / 2 + 1) return kDeclined;
  Dims sizes = input.sizes;
  sizes[last] = size;
  const double scale = scale_for(norm, true, sizes, dims);
  dims.erase(dims.size() - 1);
  if (!dims.empty()) input = spectrum(Fourier::Inverse, Fourier::Inverse, input, dims, 1);
  const Array out = Array::empty(sizes, is_double(input) ? DType::Float64 : DType::Float32);
  const ReleaseGil unlocked(out.numel() * kWorkPerPoint);
  transform(Fourier::RealInverse, input, out, last, scale);
  return out;
}

const Bindings bindings{bind<fft>("fft"), bind<rfft>("rfft"), bind<windowed_rfft>("windowed_rfft"),
                        bind<irfft>("irfft")};

}  // namespace
}  // namespace penlight
