// Reads and writes rows by their numbers.

// Sets `found` if an index other than `ignored` is outside [0, size).
KERNEL find_stray(int64 count, const int64* indices, int64 size, int64 ignored, int32* found) {
  const int64 at = thread_number();
  if (at < count && indices[at] != ignored && (indices[at] < 0 || indices[at] >= size)) *found = 1;
}

// `table` is (outer, rows, width), and `result` is (outer, picked, width).
KERNEL read_rows(int64 count, const Element* table, const int64* indices, int64 rows, int64 picked,
                 int64 width, Element* result) {
  int64 rest = thread_number();
  if (rest >= count) return;
  const int64 column = take_digit(rest, width), row = indices[take_digit(rest, picked)];
  result[thread_number()] = table[(rest * rows + row) * width + column];
}
