// The gradients of attention. The weights are computed again, a tile at a time, from the saved statistics.
#include "kernels/attention_scores.h"
#include "kernels/vector_math.h"

namespace penlight::kernels {
namespace {

// With fewer key heads than this in the whole batch, each is split into parts that threads can share. The
// parts sum their gradients separately, so these affect bits.
constexpr int64_t kLeastTasks = 4;
constexpr int64_t kLeastBlocksPerPart = 2;

struct Saved {
  Heads<const float> out, out_gradient;
  const float* statistics;
};

class BlockBackward {
 public:
  BlockBackward(const Attention& attention, const Saved& saved)
      : attention_(attention),
        saved_(saved),
        memory_(2 * (attention.key_width + attention.value_width + kBlockKeys) * kBlockQueries),
        queries_(memory_.data()),
        query_gradients_(queries_ + attention.key_width * kBlockQueries),
        outs_(query_gradients_ + attention.key_width * kBlockQueries),
        out_gradients_(outs_ + attention.value_width * kBlockQueries),
        weights_(out_gradients_ + attention.value_width * kBlockQueries),
        score_gradients_(weights_ + kBlockKeys * kBlockQueries),
        query_panels_(Panels<float>::packed_size(kBlockQueries, attention.key_width)),
        out_gradient_panels_(Panels<float>::packed_size(kBlockQueries, attention.value_width)) {}

  // Writes the block's rows of the query's gradient, and adds to the other two.
  void run(const QueryBlock& block, Heads<float> query_gradient, Matrix<float> key_gradient,
           Matrix<float> value_gradient) {
    const int64_t key_width = attention_.key_width, value_width = attention_.value_width;
    load_block(block);
    const auto query_rows = pack(block, attention_.query, key_width, query_panels_);
    const auto out_gradient_rows = pack(block, saved_.out_gradient, value_width, out_gradient_panels_);
    const auto keys = attention_.key(block.batch, block.key_head);
    const auto values = attention_.value(block.batch, block.key_head);
    for (KeySpan span = key_span(attention_, block, 0), next; span.count > 0; span = next) {
      next = key_span(attention_, block, span.first + span.count);
      compute_scores(attention_, block, span, queries_, weights_, score_gradients_);
      multiply_span(false, block, span, span.count, value_width, values.from(span.first, 0), out_gradients_,
                    score_gradients_, 1, false,
                    {value_gradient.from(span.first, 0), span.count, value_width});
      for (int64_t column = span.column; column < block.count; column += kLanes<float>)
        differentiate(span, column);
      multiply_span(false, block, span, key_width, span.count, keys.from(span.first, 0).transposed(),
                    score_gradients_, query_gradients_, attention_.scale, span.first > 0,
                    {keys.from(next.first, 0), next.count, key_width});
      add_over_queries(block, span, weights_, out_gradient_rows, value_width, value_gradient, 1);
      add_over_queries(block, span, score_gradients_, query_rows, key_width, key_gradient, attention_.scale);
    }
    store_columns(block, query_gradients_, key_width, query_gradient);
  }

 private:
  struct PerQuery {
    Floats peak, factor;
    Floats mean;  // of the gradients of the weights, under those weights
  };

  static Panels<float> pack(const QueryBlock& block, Heads<const float> heads, int64_t width,
                            const Scratch<float>& to) {
    return pack_panels(block.count, width, heads(block.batch, block.head).from(block.first, 0), to.data());
  }

  static void add_over_queries(const QueryBlock& block, const KeySpan& span, const float* tile,
                               Panels<float> rows, int64_t width, Matrix<float> gradient, float alpha) {
    const Output<float> out{.data = &gradient(span.first, 0), .stride = gradient.row_stride, .alpha = alpha};
    multiply_block<float>({span.count, width, block.count - span.column}, {tile + span.column, kBlockQueries},
                          rows.from(span.column, 0), out.accumulating());
  }

  void load_block(const QueryBlock& block) {
    load_columns(block, attention_.query, attention_.key_width, queries_);
    load_columns(block, saved_.out, attention_.value_width, outs_);
    load_columns(block, saved_.out_gradient, attention_.value_width, out_gradients_);
    const float* peaks = saved_.statistics + statistics_offset(attention_, block);
    for_each_vector<float>(block.count, [&](auto at) {
      Floats mean{};
      for (int64_t offset = at.index; offset < attention_.value_width * kBlockQueries;
           offset += kBlockQueries) {
        mean = fma(load(outs_ + offset), load(out_gradients_ + offset), mean);
      }
      per_query_[at.index / kLanes<float>] = {at.load(peaks), at.load(peaks + attention_.queries), mean};
    });
  }

  // Turns scores into weights, and the gradients of weights into those of scores.
  void differentiate(const KeySpan& span, int64_t column) {
    const auto [peak, factor, mean] = per_query_[column / kLanes<float>];
    float *weights = weights_ + column, *gradients = score_gradients_ + column;
    for (int64_t offset = 0; offset < span.count * kBlockQueries; offset += kBlockQueries) {
      // The peak of a single query was summed in another order, so a score can exceed it by rounding.
      const Floats excess = load(weights + offset) - peak;
      const Floats weight = exp_nonpositive(excess > 0 ? Floats{} : excess) * factor;
      store(weights + offset, weight);
      store(gradients + offset, weight == 0 ? Floats{} : weight * (load(gradients + offset) - mean));
    }
  }

  const Attention& attention_;
  const Saved& saved_;
  const Scratch<float> memory_;
  float *const queries_, *const query_gradients_, *const outs_, *const out_gradients_;
  float *const weights_, *const score_gradients_;
  const Scratch<float> query_panels_, out_gradient_panels_;
  PerQuery per_query_[kBlockQueries / kLanes<float>];
};

// The gradient of the key or the value. The first part of each head sums into it, the others into scratch.
class PartedGradient {
 public:
  PartedGradient(const Attention& attention, Heads<float> whole, int64_t width, int64_t parts)
      : attention_(attention),
        whole_(whole),
        width_(width),
        parts_(parts),
        others_(attention.batch * attention.key_heads * (parts - 1) * attention.keys * width) {}

  Matrix<float> cleared(int64_t head, int64_t part) const {
    const Matrix<float> sums = at(head, part);
    for (int64_t row = 0; row < attention_.keys; ++row) {
      for_each_vector<float>(width_, [&](auto at) { at.store(&sums(row, 0), Floats{}); });
    }
    return sums;
  }

  void gather(int64_t head) const {
    for (int64_t part = 1; part < parts_; ++part) {
      const Matrix<float> sums = at(head, 0), terms = at(head, part);
      for (int64_t row = 0; row < attention_.keys; ++row) {
        float* sum = &sums(row, 0);
        for_each_vector<float>(width_,
                               [&](auto at) { at.store(sum, at.load(sum) + at.load(&terms(row, 0))); });
      }
    }
  }

 private:
  // Heads are numbered through the whole batch.
  Matrix<float> at(int64_t head, int64_t part) const {
    if (part == 0) return whole_(head / attention_.key_heads, head % attention_.key_heads);
    return {others_.data() + (head * (parts_ - 1) + part - 1) * attention_.keys * width_, width_};
  }

  const Attention& attention_;
  const Heads<float> whole_;
  const int64_t width_, parts_;
  const Scratch<float> others_;
};

}  // namespace

void attend_backward(const Attention& attention, Heads<const float> out, const float* statistics,
                     Heads<const float> out_gradient, const AttentionGradients& gradients) {
  const Saved saved{out, out_gradient, statistics};
  const int64_t heads = attention.batch * attention.key_heads;
  const int64_t blocks = attention.heads / attention.key_heads * query_blocks_per_head(attention);
  const int64_t parts = std::clamp<int64_t>(blocks / kLeastBlocksPerPart, 1, ceil_div(kLeastTasks, heads));
  const PartedGradient key(attention, gradients.key, attention.key_width, parts);
  const PartedGradient value(attention, gradients.value, attention.value_width, parts);
  const ProductShape work{blocks / parts * std::min(attention.queries, kBlockQueries), attention.keys,
                          3 * attention.key_width + 2 * attention.value_width};
  parallel_for(heads * parts, products_per_chunk(heads * parts, work), [&](int64_t begin, int64_t end) {
    BlockBackward backward(attention, saved);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t head = task / parts, part = task % parts;
      const Matrix<float> key_gradient = key.cleared(head, part), value_gradient = value.cleared(head, part);
      // Taking blocks in turn evens out the parts of causal attention.
      for (int64_t block = part; block < blocks; block += parts) {
        backward.run(query_block(attention, head * blocks + block), gradients.query, key_gradient,
                     value_gradient);
      }
    }
  });
  for (int64_t head = 0; head < heads; ++head) {
    key.gather(head);
    value.gather(head);
  }
}

}  // namespace penlight::kernels
