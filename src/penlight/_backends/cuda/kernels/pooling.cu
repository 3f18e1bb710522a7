// Pooling over three axes. WINDOWS is part of the source, so that strides divide at no cost.
// A gradient is gathered by the input element that it belongs to, so no two threads add to one place.

struct Window {
  int kernel, stride, padding, dilation;
};

template <int kAxis>
DEVICE constexpr Window window() {
  constexpr Window all[] = {WINDOWS};
  return all[kAxis];
}

struct Sizes {
  int64 input[3], output[3];
};

struct Point {
  int64 plane;
  int at[3];
};

DEVICE Point point_in(const int64 (&sizes)[3]) {
  Point point{thread_number()};
#pragma unroll
  for (int axis = 2; axis >= 0; --axis)
    point.at[axis] = sizes[axis] > 1 ? take_digit(point.plane, sizes[axis]) : 0;
  return point;
}

DEVICE int64 volume(const int64 (&sizes)[3]) { return sizes[0] * sizes[1] * sizes[2]; }

// Calls `visit` with the position in its plane of each input that the output `point` reads, in rising order.
template <int kAxis = 0, class Visit>
DEVICE void for_each_tap(const Sizes& sizes, const Point& point, Visit visit, int position = 0) {
  if constexpr (kAxis == 3) {
    visit(position);
  } else {
    constexpr Window own = window<kAxis>();
    const int size = sizes.input[kAxis];
    for (int tap = 0; tap < own.kernel; ++tap) {
      const int at = point.at[kAxis] * own.stride - own.padding + tap * own.dilation;
      if (at >= 0 && at < size) for_each_tap<kAxis + 1>(sizes, point, visit, position * size + at);
    }
  }
}

// Calls `visit` with the position in its plane, and the point, of each output that reads the input `point`.
template <int kAxis = 0, class Visit>
DEVICE void for_each_reader(const Sizes& sizes, Point point, Visit visit, int position = 0) {
  if constexpr (kAxis == 3) {
    visit(position, point);
  } else {
    constexpr Window own = window<kAxis>();
    const int count = sizes.output[kAxis], padded = point.at[kAxis] + own.padding;
    const int beyond = padded - (own.kernel - 1) * own.dilation;
    for (int at = beyond > 0 ? (beyond - 1) / own.stride + 1 : 0; at < count && at * own.stride <= padded;
         ++at) {
      point.at[kAxis] = at;
      if ((padded - at * own.stride) % own.dilation == 0) {
        for_each_reader<kAxis + 1>(sizes, point, visit, position * count + at);
      }
    }
  }
}

// The last NaN, or else the first maximum.
KERNEL max_pool(int64 count, Sizes sizes, const Element* input, Element* result, int32* positions) {
  if (thread_number() >= count) return;
  const Point point = point_in(sizes.output);
  const Element* plane = input + point.plane * volume(sizes.input);
  Wide<Element> largest = -infinity();
  int found = -1;
  for_each_tap(sizes, point, [&](int position) {
    const auto value = widen(plane[position]);
    if (found < 0 || value > largest || value != value) largest = value, found = position;
  });
  result[thread_number()] = convert<Element>(largest);
  positions[thread_number()] = found;
}

KERNEL max_pool_backward(int64 count, Sizes sizes, const Element* grad, const int32* positions,
                         Element* result) {
  if (thread_number() >= count) return;
  const Point point = point_in(sizes.input);
  const int64 start = point.plane * volume(sizes.output);
  const int own = thread_number() - point.plane * volume(sizes.input);
  Wide<Element> total = 0;
  for_each_reader(sizes, point, [&](int position, const Point&) {
    if (positions[start + position] == own) total += widen(grad[start + position]);
  });
  result[thread_number()] = convert<Element>(total);
}

template <int kAxis>
DEVICE int taps_along(const Sizes& sizes, const Point& point, bool counts_padding) {
  constexpr Window own = window<kAxis>();
  const int start = point.at[kAxis] * own.stride - own.padding, margin = counts_padding ? own.padding : 0;
  return minimum<int>(start + own.kernel, sizes.input[kAxis] + margin) - maximum(start, -margin);
}

DEVICE Wide<Element> divisor_of(const Sizes& sizes, const Point& point, bool counts_padding, int64 given) {
  if (given) return given;
  return taps_along<0>(sizes, point, counts_padding) * taps_along<1>(sizes, point, counts_padding) *
         taps_along<2>(sizes, point, counts_padding);
}

KERNEL average_pool(int64 count, Sizes sizes, const Element* input, int64 counts_padding, int64 divisor,
                    Element* result) {
  if (thread_number() >= count) return;
  const Point point = point_in(sizes.output);
  const Element* plane = input + point.plane * volume(sizes.input);
  Wide<Element> total = 0;
  for_each_tap(sizes, point, [&](int position) { total += widen(plane[position]); });
  result[thread_number()] = convert<Element>(total / divisor_of(sizes, point, counts_padding, divisor));
}

KERNEL average_pool_backward(int64 count, Sizes sizes, const Element* grad, int64 counts_padding,
                             int64 divisor, Element* result) {
  if (thread_number() >= count) return;
  const Point point = point_in(sizes.input);
  const Element* plane = grad + point.plane * volume(sizes.output);
  Wide<Element> total = 0;
  for_each_reader(sizes, point, [&](int position, const Point& reader) {
    total += widen(plane[position]) / divisor_of(sizes, reader, counts_padding, divisor);
  });
  result[thread_number()] = convert<Element>(total);
}
