// Many short lines go one to a lane. A long or lone line is folded into a matrix, whose columns and rows are
// such batches. A length with a large prime factor becomes a convolution of a length without one.
#include "kernels/fft/fft.h"

#include "core/geometry.h"
#include "core/memory.h"
#include "core/thread_pool.h"
#include "kernels/fft/butterflies.h"
#include "kernels/fft/group.h"
#include "kernels/fft/plans.h"

namespace penlight::kernels {
namespace {

// A line longer than the first is folded even in a batch, to stay in cache; one shorter than the second is
// not folded even alone. These affect bits.
constexpr int64_t kLongestInLanes = 4096, kShortestFolded = 256;
constexpr int64_t kPointsPerChunk = 1 << 13;

bool is_real(Fourier kind) { return kind == Fourier::RealForward || kind == Fourier::RealInverse; }

int64_t offset_of(int64_t line, const Dims& batch, const Dims& strides) {
  int64_t offset = 0;
  for (int dim = batch.size() - 1; dim >= 0; line /= batch[dim--]) offset += line % batch[dim] * strides[dim];
  return offset;
}

template <class T>
Group<T> group_of(const Lines<const T>& lines, const Dims& batch, int64_t first, int count, int64_t points,
                  int width) {
  Group<T> group{.count = count, .points = points, .step = lines.step, .width = width};
  for (int lane = 0; lane < count;) {
    T* start = const_cast<T*>(lines.data) + offset_of(first + lane, batch, lines.strides);
    group.starts[lane] = start;
    const int64_t left = batch.empty() ? 1 : batch.back() - (first + lane) % batch.back();
    const int end = std::min<int64_t>(count, lane + left);
    while (++lane < end) group.starts[lane] = start += lines.strides.back();
  }
  return group;
}

// What joins the transforms of a folded line's columns to those of its rows: for frequency k of column j, the
// root of unity to the power k * j. It is the product of a part for j's group and a part for its lane.
template <class T>
struct Twiddles {
  Twiddles(int64_t rows, int64_t columns) : rows(rows), of_lanes(rows) {
    const int64_t length = rows * columns;
    of_groups.reserve(rows * ceil_div(columns, kLanes<T>));
    for (int64_t column = 0; column < columns; column += kLanes<T>) {
      for (int64_t k = 0; k < rows; ++k) of_groups.emplace_back(root_of_unity(k * column, length));
    }
    for (int64_t k = 0; k < rows; ++k) {
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        const std::complex<double> root = root_of_unity(k * lane, length);
        of_lanes[k].re[lane] = root.real(), of_lanes[k].im[lane] = root.imag();
      }
    }
  }

  void apply(int64_t group, int64_t count, Points<T>* points, bool conjugated) const {
    for (int64_t k = 1; k < count; ++k) {
      const Points<T> root = of_lanes[k] * of_groups[group * rows + k];
      points[k] = points[k] * (conjugated ? root.conjugate() : root);
    }
  }

  int64_t rows;
  std::vector<Points<T>> of_lanes;
  std::vector<std::complex<T>> of_groups;
};

// The twiddles come after the transform, or before a real inverse.
template <class T>
void transform_in_lanes(const Butterflies<T>& plan, Fourier kind, int64_t length, const Dims& batch,
                        const Lines<const T>& from, const Lines<T>& to, T scale,
                        const Twiddles<T>* twiddles = nullptr) {
  const int64_t lines = product(batch), room = plan.room(is_real(kind));
  const int64_t terms = is_real(kind) ? length / 2 + 1 : length;
  const bool from_real = kind == Fourier::RealForward, to_real = kind == Fourier::RealInverse;
  const bool inverse = kind == Fourier::Inverse;
  const Lines<const T> target{to.data, to.step, to.strides};
  const int64_t grain = ceil_div(kPointsPerChunk, room * kLanes<T>);
  parallel_for(ceil_div(lines, kLanes<T>), grain, [&](int64_t begin, int64_t end) {
    const Scratch<Points<T>> memory(2 * room);
    Points<T>*const in = memory.data(), *const out = in + room;
    for (int64_t group = begin; group < end; ++group) {
      const int64_t first = group * kLanes<T>;
      const int count = std::min<int64_t>(kLanes<T>, lines - first);
      group_of(from, batch, first, count, from_real ? length : terms, 2 - from_real).read(&in->re, inverse);
      if (from.window) {
        Vec<T>* const samples = reinterpret_cast<Vec<T>*>(in);
        for (int64_t j = 0; j < length; ++j) samples[j] *= from.window[j];
      }
      if (to_real) {
        if (twiddles) twiddles->apply(group, terms, in, true);
        plan.real_inverse(in, out);
      } else {
        from_real ? plan.real_forward(in, out) : plan.forward(in, out);
        if (twiddles) twiddles->apply(group, terms, out, false);
      }
      group_of(target, batch, first, count, to_real ? length : terms, 2 - to_real)
          .write(&out->re, inverse || (to_real && length % 2 == 0), scale);
    }
  });
}

// Near the square root, and even if it can be, which halves the work on a real signal.
int64_t rows_for(int64_t length) {
  const int64_t step = length % 2 ? 1 : 2;
  int64_t rows = step;
  for (int64_t tried = step; tried * tried <= 2 * length; tried += step) {
    if (length % tried == 0) rows = tried;
  }
  return rows;
}

// Point j of the line is at row j / columns, and term k of the spectrum comes from row k % rows.
template <class T>
class Folded {
 public:
  explicit Folded(int64_t length)
      : rows_(rows_for(length)),
        columns_(length / rows_),
        down_(rows_),
        across_(columns_),
        twiddles_(rows_, columns_) {}

  int64_t bytes() const {
    return down_.bytes() + across_.bytes() + rows_ * sizeof(Points<T>) +
           twiddles_.of_groups.size() * sizeof(std::complex<T>);
  }

  void transform(Fourier kind, const T* from, int64_t from_step, T* to, int64_t to_step, T scale) const {
    const int64_t length = rows_ * columns_, kept = is_real(kind) ? rows_ / 2 + 1 : rows_;
    // An odd number of vectors from row to row spreads a column over the cache's sets.
    const int64_t pitch = (ceil_div(2 * columns_, kLanes<T>) | 1) * kLanes<T>;
    const Scratch<T> middle(kept * pitch), half(is_real(kind) ? 2 * kept * columns_ : 0);
    if (kind == Fourier::RealInverse) {
      for_each_term(columns_, kept, [&](int64_t column, int64_t row) {
        const int64_t k = column * rows_ + row, mirror = length - k;
        const T* term = from + std::min(k, mirror) * from_step;
        T* place = &half[2 * (column * kept + row)];
        place[0] = term[0], place[1] = k == 0 || k == mirror ? 0 : k < mirror ? term[1] : -term[1];
      });
      transform_in_lanes<T>(across_, Fourier::Inverse, columns_, {kept}, {half.data(), 2 * kept, {2}},
                            {middle.data(), 2, {pitch}}, 1);
      return transform_in_lanes<T>(down_, kind, rows_, {columns_}, {middle.data(), pitch, {2}},
                                   {to, columns_ * to_step, {to_step}}, scale, &twiddles_);
    }
    transform_in_lanes<T>(down_, kind, rows_, {columns_}, {from, columns_ * from_step, {from_step}},
                          {middle.data(), pitch, {2}}, 1, &twiddles_);
    const Lines<const T> rows{middle.data(), 2, {pitch}};
    if (kind != Fourier::RealForward)
      return transform_in_lanes<T>(across_, kind, columns_, {kept}, rows, {to, rows_ * to_step, {to_step}},
                                   scale);
    transform_in_lanes<T>(across_, Fourier::Forward, columns_, {kept}, rows, {half.data(), 2 * kept, {2}},
                          scale);
    for_each_term(length / 2 / rows_ + 1, rows_, [&](int64_t column, int64_t row) {
      const int64_t k = column * rows_ + row;
      if (2 * k > length) return;
      const T* term =
          &half[2 * (row < kept ? column * kept + row : (columns_ - 1 - column) * kept + rows_ - row)];
      to[k * to_step] = term[0];
      to[k * to_step + 1] = k == 0 || 2 * k == length ? 0 : row < kept ? term[1] : -term[1];
    });
  }

 private:
  template <class Body>
  static void for_each_term(int64_t columns, int64_t rows, const Body& body) {
    parallel_for(columns, ceil_div(kPointsPerChunk, rows), [&](int64_t begin, int64_t end) {
      for (int64_t column = begin; column < end; ++column) {
        for (int64_t row = 0; row < rows; ++row) body(column, row);
      }
    });
  }

  int64_t rows_, columns_;
  Butterflies<T> down_, across_;
  Twiddles<T> twiddles_;
};

// The least length from `least` up that is a power of two times a small odd number.
int64_t smooth_length(int64_t least) {
  int64_t best = INT64_MAX;
  for (const int64_t odd : {1, 3, 5, 9, 15})
    best = std::min<int64_t>(best, odd * std::bit_ceil<uint64_t>(ceil_div(least, odd)));
  return best;
}

// Bluestein's method: since 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution with a chirp.
template <class T>
class Chirped {
  using Complex = std::complex<T>;

 public:
  explicit Chirped(int64_t length)
      : length_(length),
        padded_(smooth_length(2 * length - 1)),
        chirp_(length),
        spectrum_(padded_),
        folded_(padded_) {
    for (int64_t j = 0, square = 0; j < length; square = (square + 2 * j++ + 1) % (2 * length)) {
      chirp_[j] = root_of_unity(square, 2 * length);
      spectrum_[j] = spectrum_[j ? padded_ - j : 0] = std::conj(chirp_[j]);
    }
    transform_padded(Fourier::Forward, spectrum_.data(), T(1) / padded_);
  }

  int64_t bytes() const { return folded_.bytes() + (length_ + padded_) * sizeof(Complex); }

  // An inverse is the forward transform between two conjugations.
  void transform(Fourier kind, const T* from, int64_t from_step, T* to, int64_t to_step, T scale) const {
    const T sign = kind == Fourier::Inverse ? -1 : 1;
    const Scratch<Complex> work(padded_);
    for (int64_t j = 0; j < length_; ++j) {
      const int64_t mirror = length_ - j;
      const T* point = from + (kind == Fourier::RealInverse ? std::min(j, mirror) : j) * from_step;
      T imaginary = kind == Fourier::RealForward ? 0 : sign * point[1];
      if (kind == Fourier::RealInverse)
        imaginary = j == 0 || j == mirror ? 0 : j < mirror ? -imaginary : imaginary;
      work[j] = {point[0], imaginary};
    }
    std::fill(work.data() + length_, work.data() + padded_, Complex{});
    multiply(work.data(), chirp_);
    transform_padded(Fourier::Forward, work.data(), 1);
    multiply(work.data(), spectrum_);
    transform_padded(Fourier::Inverse, work.data(), scale);
    multiply(work.data(), chirp_);
    const bool from_real = kind == Fourier::RealForward;
    for (int64_t k = 0; k < (from_real ? length_ / 2 + 1 : length_); ++k) {
      to[k * to_step] = work[k].real();
      if (kind == Fourier::RealInverse) continue;
      to[k * to_step + 1] = from_real && (k == 0 || 2 * k == length_) ? 0 : sign * work[k].imag();
    }
  }

 private:
  void transform_padded(Fourier kind, Complex* points, T scale) const {
    folded_.transform(kind, reinterpret_cast<T*>(points), 2, reinterpret_cast<T*>(points), 2, scale);
  }

  static void multiply(Complex* points, const std::vector<Complex>& factors) {
    for_each_vector<T>(2 * factors.size(), [&](auto at) {
      const Vec<T> a = at.load(reinterpret_cast<T*>(points));
      const Vec<T> b = at.load(reinterpret_cast<const T*>(factors.data()));
      const Vec<T> turned = shuffle(a, -a, [](int i) { return i % 2 ? i - 1 : kLanes<T> + i + 1; });
      at.store(reinterpret_cast<T*>(points), fma(a, shuffle(b, b, [](int i) { return i & ~1; }),
                                                 turned * shuffle(b, b, [](int i) { return i | 1; })));
    });
  }

  int64_t length_, padded_;
  std::vector<Complex> chirp_, spectrum_;
  Folded<T> folded_;
};

// Threads take whole lines if there are enough, and otherwise share each.
template <class Plan, class T>
void transform_each(Fourier kind, int64_t length, const Dims& batch, const Lines<const T>& from,
                    const Lines<T>& to, T scale) {
  const auto plan = plan_for<Plan>(length);
  const int64_t lines = product(batch);
  const bool shared = lines < thread_count() && length > kPointsPerChunk;
  parallel_for(lines, shared ? lines : ceil_div(kPointsPerChunk, length), [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      plan->transform(kind, from.data + offset_of(line, batch, from.strides), from.step,
                      to.data + offset_of(line, batch, to.strides), to.step, scale);
    }
  });
}

template <class T>
bool is_folded(int64_t length, int64_t lines) {
  return length > kLongestInLanes || (length >= kShortestFolded && 2 * lines <= kLanes<T>);
}

}  // namespace

bool takes_window(int64_t length, int64_t lines) {
  return rough_part(length) == 1 && !is_folded<float>(length, lines);
}

template <class T>
void fft(Fourier kind, int64_t length, const Dims& batch, const Lines<const T>& from, const Lines<T>& to,
         T scale) {
  if (rough_part(length) > 1) return transform_each<Chirped<T>>(kind, length, batch, from, to, scale);
  if (is_folded<T>(length, product(batch)))
    return transform_each<Folded<T>>(kind, length, batch, from, to, scale);
  transform_in_lanes(*plan_for<Butterflies<T>>(length), kind, length, batch, from, to, scale);
}

template void fft(Fourier, int64_t, const Dims&, const Lines<const float>&, const Lines<float>&, float);
template void fft(Fourier, int64_t, const Dims&, const Lines<const double>&, const Lines<double>&, double);

}  // namespace penlight::kernels
