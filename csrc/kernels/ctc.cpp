#include "kernels/ctc.h"

#include <vector>

#include "core/memory.h"
#include "kernels/vector_math.h"

namespace penlight::kernels {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();
constexpr int64_t kMargin = 2;  // of impossible states before each row, which is as far as a path can move

// log(exp(a) + exp(b) + exp(c))
PENLIGHT_INLINE Doubles log_sum(Doubles a, Doubles b, Doubles c) {
  const Doubles high = maximum(a, b), low = minimum(a, b), peak = maximum(high, c), middle = minimum(high, c);
  const Doubles sum = 1 + (exp(low - peak) + exp(middle - peak));
  return absolute(peak) < INFINITY ? peak + math_detail::log_of_normal(sum, Doubles{}, Doubles{}) : peak;
}

// Walks through time over the states: the labels, with a blank before, between and after them.
class Paths {
 public:
  Paths(const Transcript& transcript, bool backwards)
      : count(2 * transcript.labels.size() + 1),
        states(count, transcript.blank),
        barred_(count),
        emitted_(round_up_to_lanes(count)),
        arriving_(emitted_.size()),
        row_(kMargin + emitted_.size(), kNever) {
    for (int64_t at = 1; at < count; at += 2)
      states[backwards ? count - 1 - at : at] = transcript.labels[at / 2];
    barred_.resize(emitted_.size());
    // A path may skip a blank, but not between equal labels.
    for (int64_t at = 2; at < count; ++at) barred_[at] = states[at] == states[at - 2] ? kNever : 0;
    row_[kMargin] = 0;
  }

  template <class T>
  void step(const T* log_probs) {
    for (int64_t at = 0; at < count; ++at) emitted_[at] = log_probs[states[at]];
    advance();
  }

  // The log-probabilities of the states before and after the last step's own class is counted.
  const double* arriving() const { return arriving_.data(); }
  const double* reached() const { return row_.data() + kMargin; }

  double log_likelihood() const {
    return log_sum(splat(reached()[count - 1]), splat(reached()[count - 2]), splat(kNever))[0];
  }

  const int64_t count;
  std::vector<int64_t> states;

 private:
  static int64_t round_up_to_lanes(int64_t size) {
    return (size + kLanes<double> - 1) / kLanes<double> * kLanes<double>;
  }

  [[gnu::noinline]] void advance() {
    double* row = row_.data() + kMargin;
    for (int64_t at = 0; at < count; at += kLanes<double>)
      store(&arriving_[at],
            log_sum(load(row + at), load(row + at - 1), load(row + at - 2) + load(&barred_[at])));
    for (int64_t at = 0; at < count; at += kLanes<double>)
      store(row + at, load(&arriving_[at]) + load(&emitted_[at]));
  }

  std::vector<double> barred_, emitted_, arriving_, row_;
};

[[gnu::noinline]] void exponentiate(std::span<double> values) {
  for_each_vector<double>(values.size(),
                          [&](auto at) { at.store(values.data(), exp(at.load(values.data()))); });
}

}  // namespace

template <class T>
double ctc_loss(const Transcript& transcript, const T* log_probs) {
  Paths paths(transcript, false);
  for (int64_t time = 0; time < transcript.steps; ++time) paths.step(log_probs + time * transcript.stride);
  return -paths.log_likelihood();
}

template <class T>
void ctc_slopes(const Transcript& transcript, const T* log_probs, T if_impossible, T* slopes) {
  Paths forwards(transcript, false), backwards(transcript, true);
  const int64_t count = forwards.count, classes = transcript.classes, stride = transcript.stride;
  const Scratch<double> prefixes(std::max<int64_t>(transcript.steps, 1) * count), terms(classes + count);
  for (int64_t time = 0; time < transcript.steps; ++time) {
    forwards.step(log_probs + time * stride);
    std::copy_n(forwards.reached(), count, &prefixes[time * count]);
  }
  const double likelihood = forwards.log_likelihood();
  for (int64_t time = transcript.steps - 1; time >= 0; --time) {
    if (likelihood == kNever) {
      std::fill_n(slopes + time * stride, classes, if_impossible);
      continue;
    }
    backwards.step(log_probs + time * stride);
    std::copy_n(log_probs + time * stride, classes, terms.data());
    double* shares = &terms[classes];
    for (int64_t at = 0; at < count; ++at)
      shares[at] = prefixes[time * count + at] + backwards.arriving()[count - 1 - at] - likelihood;
    exponentiate(terms.span());
    for (int64_t at = 0; at < count; ++at) terms[forwards.states[at]] -= shares[at];
    std::copy_n(terms.data(), classes, slopes + time * stride);
  }
}

template double ctc_loss(const Transcript&, const float*);
template double ctc_loss(const Transcript&, const double*);
template void ctc_slopes(const Transcript&, const float*, float, float*);
template void ctc_slopes(const Transcript&, const double*, double, double*);

}  // namespace penlight::kernels
