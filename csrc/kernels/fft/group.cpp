#include "kernels/fft/group.h"

namespace penlight::kernels {
namespace {

// Copies `count` neighbours, two vectors at most, from each of `rows` rows.
template <class T>
void copy_strip(int64_t rows, int count, const T* from, int64_t from_step, T* to, int64_t to_step) {
  for (int64_t row = 0; row < rows; ++row, from += from_step, to += to_step) {
    if (count <= 2) {
      to[0] = from[0], to[count - 1] = from[count - 1];
    } else {
      for_each_vector<T>(count, [&](auto at) { at.store(to, at.load(from)); });
    }
  }
}

}  // namespace

template <class T>
int Group<T>::run_from(int lane) const {
  int run = 1;
  while (lane + run < count && starts[lane + run] == starts[lane] + run * width) ++run;
  return run;
}

template <class T>
void Group<T>::read(Vec<T>* to, bool swap) const {
  constexpr int kSide = kLanes<T>;
  if (step == width) {
    const T* lines[kSide];
    for (int lane = 0; lane < kSide; ++lane) lines[lane] = starts[lane < count ? lane : 0];
    for_each_vector<T>(points * width, [&](auto at) {
      Vec<T> square[kSide];
#pragma GCC unroll 16
      for (int lane = 0; lane < kSide; ++lane) square[lane] = at.load(lines[lane]);
      transpose(square);
#pragma GCC unroll 16
      for (int row = 0; row < kSide; ++row) {
        if (row < at.count) to[at.index + (row ^ swap)] = square[row];
      }
    });
    return;
  }
  const T* rows = starts[0];
  int64_t row_step = step;
  if (width == 1 || run_from(0) < kSide) {
    T* const gathered = reinterpret_cast<T*>(to);
    if (count < kSide) std::memset(gathered, 0, points * width * sizeof(Vec<T>));
    for (int lane = 0, run; lane < count; lane += run) {
      run = run_from(lane);
      copy_strip(points, run * width, starts[lane], step, gathered + lane * width, kSide * width);
    }
    if (width == 1) return;
    rows = gathered, row_step = 2 * kSide;
  }
  for (int64_t point = 0; point < points; ++point, rows += row_step) {
    const Vec<T> low = load(rows), high = load(rows + kSide);
    to[2 * point + swap] = shuffle(low, high, [](int i) { return 2 * i; });
    to[2 * point + !swap] = shuffle(low, high, [](int i) { return 2 * i + 1; });
  }
}

template <class T>
void Group<T>::write(Vec<T>* from, bool swap, T scale) const {
  constexpr int kSide = kLanes<T>;
  if (step == width) {
    for_each_vector<T>(points * width, [&](auto at) {
      Vec<T> square[kSide];
#pragma GCC unroll 16
      for (int row = 0; row < kSide; ++row)
        square[row] = row < at.count ? from[at.index + (row ^ swap)] * scale : Vec<T>{};
      transpose(square);
#pragma GCC unroll 16
      for (int lane = 0; lane < kSide; ++lane) {
        if (lane < count) at.store(starts[lane], square[lane]);
      }
    });
    return;
  }
  T* const staged = reinterpret_cast<T*>(from);
  if (width == 1) {
    for (int64_t point = 0; swap && point < points; point += 2) std::swap(from[point], from[point + 1]);
    for (int64_t point = 0; scale != 1 && point < points; ++point) from[point] *= scale;
  } else {
    const bool direct = run_from(0) == kSide;
    T* rows = direct ? starts[0] : staged;
    for (int64_t point = 0; point < points; ++point, rows += direct ? step : 2 * kSide) {
      const Vec<T> re = from[2 * point + swap] * scale, im = from[2 * point + !swap] * scale;
      store(rows, interleave<0>(re, im));
      store(rows + kSide, interleave<kSide / 2>(re, im));
    }
    if (direct) return;
  }
  for (int lane = 0, run; lane < count; lane += run) {
    run = run_from(lane);
    copy_strip(points, run * width, staged + lane * width, kSide * width, starts[lane], step);
  }
}

template struct Group<float>;
template struct Group<double>;

}  // namespace penlight::kernels
