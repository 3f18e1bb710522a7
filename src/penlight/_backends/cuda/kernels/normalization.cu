// LayerNorm and RMSNorm. Moments are summed in float64, where no square of a float32 overflows.

struct Moments {
  double mean, scale;
};

KERNEL normalize(int64 rows, int64 length, const Element* input, const Element* weight, const Element* bias,
                 int64 centres, double eps, Moments* moments, Element* result) {
  if (row_number() >= rows) return;
  const int64 start = row_number() * length;
  const double origin = centres ? widen(input[start]) : 0;
  double total = 0, squares = 0;
  FOR_EACH_COLUMN(at, length) {
    const double x = widen(input[start + at]) - origin;
    total += x;
    squares += x * x;
  }
  const double shift = centres ? row_sum(total) / length : 0;
  const double variance = maximum(row_sum(squares) / length - shift * shift, 0.0);
  const Moments found{origin + shift, 1 / sqrt(variance + eps)};
  if (threadIdx.x == 0) moments[row_number()] = found;
  FOR_EACH_COLUMN(at, length) {
    const float scaled =
        (widen(input[start + at]) - found.mean) * found.scale * (weight ? widen(weight[at]) : 1);
    result[start + at] = convert<Element>(bias ? scaled + widen(bias[at]) : scaled);
  }
}

KERNEL input_gradient(int64 rows, int64 length, const Element* input, const Element* grad,
                      const Element* weight, int64 centres, const Moments* moments, Element* result) {
  if (row_number() >= rows) return;
  const int64 start = row_number() * length;
  const Moments own = moments[row_number()];
  auto normalized = [&](int64 at) { return (widen(input[start + at]) - own.mean) * own.scale; };
  auto slope = [&](int64 at) { return widen(grad[start + at]) * (weight ? widen(weight[at]) : 1); };
  float level = 0, tilt = 0;
  FOR_EACH_COLUMN(at, length) {
    level += slope(at);
    tilt += slope(at) * normalized(at);
  }
  level = centres ? row_sum(level) / length : 0;
  tilt = row_sum(tilt) / length;
  FOR_EACH_COLUMN(at, length) {
    result[start + at] = convert<Element>((slope(at) - level - normalized(at) * tilt) * own.scale);
  }
}

// A thread sums one column of a band of rows. `partial` is (band, weight or bias, column).
KERNEL parameter_gradients(int64 count, int64 rows, int64 length, int64 band_rows, const Element* input,
                           const Element* grad, const Moments* moments, float* partial) {
  int64 band = thread_number();
  if (band >= count) return;
  const int64 column = take_digit(band, length), end = minimum(rows, (band + 1) * band_rows);
  float of_weight = 0, of_bias = 0;
#pragma unroll 8
  for (int64 row = band * band_rows; row < end; ++row) {
    const float slope = widen(grad[row * length + column]);
    of_weight += slope * ((widen(input[row * length + column]) - moments[row].mean) * moments[row].scale);
    of_bias += slope;
  }
  partial[2 * band * length + column] = of_weight;
  partial[(2 * band + 1) * length + column] = of_bias;
}
