// Softmax over rows, and the losses over class indices.

struct Scale {
  Real largest, total;  // the total is of exp(x - largest)
};

DEVICE Scale scale_of(const Element* row, int64 length) {
  Real largest = -infinity(), total = 0;
  FOR_EACH_COLUMN(at, length) largest = maximum(largest, widen(row[at]));
  largest = across_row(largest, [](Real a, Real b) { return maximum(a, b); });
  FOR_EACH_COLUMN(at, length) total += exp(widen(row[at]) - largest);
  return {largest, row_sum(total)};
}

KERNEL softmax(int64 rows, int64 length, const Element* input, int64 logarithm, Element* result) {
  if (row_number() >= rows) return;
  const int64 start = row_number() * length;
  const Scale scale = scale_of(input + start, length);
  const Real log_total = log(scale.total);
  FOR_EACH_COLUMN(at, length) {
    const Real shifted = widen(input[start + at]) - scale.largest;
    result[start + at] = convert<Element>(logarithm ? shifted - log_total : exp(shifted) / scale.total);
  }
}

KERNEL softmax_backward(int64 rows, int64 length, const Element* grad, const Element* output, int64 logarithm,
                        Element* result) {
  if (row_number() >= rows) return;
  const int64 start = row_number() * length;
  Real total = 0;
  FOR_EACH_COLUMN(at, length) total += widen(grad[start + at]) * (logarithm ? 1 : widen(output[start + at]));
  total = row_sum(total);
  FOR_EACH_COLUMN(at, length) {
    const Real slope = widen(grad[start + at]), y = widen(output[start + at]);
    result[start + at] = convert<Element>(logarithm ? slope - exp(y) * total : y * (slope - total));
  }
}

// Each row's loss, and its weight in a mean. Without `scales`, the scores are log-probabilities already.
KERNEL class_loss(int64 rows, int64 length, const Element* scores, const int64* targets, const Real* weights,
                  int64 ignored, Scale* scales, Real* losses, Real* shares) {
  const int64 row = row_number();
  if (row >= rows) return;
  const Scale scale = scales ? scale_of(scores + row * length, length) : Scale{0, 1};
  if (threadIdx.x > 0) return;
  if (scales) scales[row] = scale;
  losses[row] = shares[row] = 0;
  if (targets[row] == ignored) return;
  shares[row] = weights ? weights[targets[row]] : 1;
  losses[row] =
      shares[row] * (log(scale.total) - (widen(scores[row * length + targets[row]]) - scale.largest));
}

// `slopes` has the gradient of each row's unweighted loss.
KERNEL class_loss_backward(int64 rows, int64 length, const Element* scores, const int64* targets,
                           const Real* slopes, int64 ignored, const Scale* scales, Element* result) {
  const int64 row = row_number();
  if (row >= rows) return;
  const int64 start = row * length, target = targets[row];
  const Real slope = slopes[row];
  const Scale scale = scales ? scales[row] : Scale{0, 1};
  FOR_EACH_COLUMN(at, length) {
    const Real spread = scales ? slope * (exp(widen(scores[start + at]) - scale.largest) / scale.total) : 0;
    result[start + at] = convert<Element>(target == ignored ? 0 : at == target ? spread - slope : spread);
  }
}
