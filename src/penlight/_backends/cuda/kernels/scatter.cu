// Writes rows by their numbers. Those that go to one place are combined by one thread, in their order.

template <class T>
DEVICE T replace(T, T value) {
  return value;
}
template <class T>
DEVICE T add(T a, T b) {
  return a + b;
}
template <class T>
DEVICE T multiply(T a, T b) {
  return a * b;
}
template <class T>
DEVICE Complex<T> add(Complex<T> a, Complex<T> b) {
  return {a.real + b.real, a.imaginary + b.imaginary};
}
template <class T>
DEVICE Complex<T> multiply(Complex<T> a, Complex<T> b) {
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

// `order` sorts `places` stably. Row `i` of `values` goes to row `places[i]` of `target`.
KERNEL write_rows(int64 count, Element* target, const int64* places, const int64* order, int64 rows,
                  int64 width, const Element* values) {
  int64 first = thread_number();
  if (first >= count) return;
  const int64 column = take_digit(first, width), place = places[order[first]];
  if (first > 0 && places[order[first - 1]] == place) return;
  // Knowing the end beforehand lets the loads of a long run overlap.
  int64 last = first, leap = 1;
  for (; last + leap < rows && places[order[last + leap]] == place; leap *= 2) last += leap;
  while (leap /= 2) last += last + leap < rows && places[order[last + leap]] == place ? leap : 0;
  Wide<Element> total = widen(target[place * width + column]);
#pragma unroll 8
  for (int64 at = first; at <= last; ++at) total = COMBINE(total, widen(values[order[at] * width + column]));
  target[place * width + column] = convert<Element>(total);
}
