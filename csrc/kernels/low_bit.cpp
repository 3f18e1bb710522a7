#include "kernels/low_bit.h"

#include <array>

#include "core/foresight.h"
#include "kernels/byte_dots.h"
#include "kernels/extensions.h"
#include "kernels/gemm_block.h"
#include "kernels/pointwise/formulas.h"

namespace penlight::kernels {
namespace {

constexpr int kWidth = kLanes<float>, kPanelOutputs = LowBitWeight::kPanelOutputs;
constexpr int kPanelVectors = kPanelOutputs / kWidth;
// A tile's outputs are whole panels.
constexpr int kVectors = std::max(kTileVectors, kPanelVectors), kTileOutputs = kVectors * kWidth;
constexpr int kMostRows = kVectorRegisters == 32 ? 6 : kVectors == 2 ? 4 : 2;
constexpr int64_t kBlockRows = 96;
constexpr int64_t kQuantiseGrain = 1 << 13, kLeastChunkWork = 1 << 19, kRowsForReading = 8;
constexpr int64_t kPrefetchBytes = 1024;

// What the input has for one group of one row.
struct GroupScale {
  float scale;
  int32_t sum;  // of its quantised values, times the negative of the codes' offset
};

// For values that fit. Under AVX2 the compiler would narrow them one at a time.
PENLIGHT_INLINE auto low_bytes(Ints values) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const __m128i shorts =
      _mm_packs_epi32(_mm256_castsi256_si128((__m256i)values), _mm256_extracti128_si256((__m256i)values, 1));
  return _mm_cvtsi128_si64(_mm_packs_epi16(shorts, shorts));
#else
  return __builtin_convertvector(values, Vec<int8_t, kWidth>);
#endif
}

class QuantisedRows {
 public:
  QuantisedRows(int64_t rows, int64_t inputs, const Patch& input, const LowBitWeight& weight)
      : length(weight.groups * weight.group_inputs()),
        stride(round_up(length + kWidth, kLineBytes) | kLineBytes),
        values(rows * stride),
        groups(rows * weight.groups) {
    parallel_for(rows, kQuantiseGrain / length, [&](int64_t begin, int64_t end) {
      const Scratch<float> floats(length);
      std::fill(floats.data() + inputs, floats.data() + length, 0.0f);
      for (int64_t row = begin; row < end; ++row) {
        Patch from = input;
        from.start += row * input.row_step;
        const bool in_place =
            from.dtype == DType::Float32 && from.column_step == sizeof(float) && inputs == length;
        if (!in_place) copy_tile(patch_of(Matrix<float>{floats.data()}), from, 1, inputs);
        quantise(in_place ? reinterpret_cast<const float*>(from.start) : floats.data(), weight, row);
      }
    });
  }

  const int64_t length, stride;
  const Scratch<int8_t> values;
  const Scratch<GroupScale> groups;

 private:
  // A group's last vector runs on into the next group, or the row's spare bytes.
  void quantise(const float* from, const LowBitWeight& weight, int64_t row) const {
    constexpr float kRounder = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
    const int64_t size = weight.group_inputs();
    int8_t* to = values.data() + row * stride;
    for (int64_t group = 0; group < weight.groups; ++group, from += size, to += size) {
      // Magnitudes are ordered as their bits are, with NaN above all.
      const auto larger = [](auto a, auto b) { return a > b ? a : b; };
      Ints peaks{}, sums{};
      for_each_vector<float>(size, [&](auto at) { peaks = larger(peaks, (Ints)absolute(at.load(from))); });
      const float peak = std::bit_cast<float>(fold_lanes(peaks, larger));
      const float factor = 127 / peak < INFINITY ? 127 / peak : 0;
      for_each_vector<float>(size, [&](auto at) {
        const Ints rounded = (Ints)(at.load(from) * factor + kRounder) - std::bit_cast<int32_t>(kRounder);
        const auto bytes = low_bytes(rounded);
        std::memcpy(to + at.index, &bytes, sizeof bytes);
        sums += rounded;
      });
      groups[row * weight.groups + group] = {peak < INFINITY ? peak / 127 : NAN,
                                             -sum_lanes(sums) * (1 << (weight.bits - 1))};
    }
  }
};

struct TileJob {
  const LowBitWeight& weight;
  const QuantisedRows& input;
  int64_t row, output;
  const float* bias;  // for the tile's outputs
  float* totals;      // rows of kTileOutputs
};

template <template <int> class Method, int kBits, int kRows>
[[gnu::flatten]] void multiply_tile(const TileJob& job) {
  using Dots = Method<kBits>;
  const LowBitWeight& weight = job.weight;
  const int64_t groups = weight.groups, lines = weight.lines, stride = job.input.stride;
  const int64_t last_panel = (weight.outputs - 1) / kPanelOutputs;
  const uint8_t* codes[kVectors];
  int64_t scales[kVectors];
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {  // a tile past the last panel repeats it
    const int64_t panel = std::min(job.output / kPanelOutputs + v / kPanelVectors, last_panel);
    codes[v] = weight.codes + panel * groups * lines * kLineBytes + v % kPanelVectors * kVectorBytes;
    scales[v] = panel * groups * kPanelOutputs + v % kPanelVectors * kWidth;
  }
  const int8_t* values = job.input.values.data() + job.row * stride;
  const GroupScale* of_rows = job.input.groups.data() + job.row * groups;
  float* const totals = job.totals;
  const auto for_each_sum = [](const auto& body) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) body(r, v);
    }
  };
  for_each_sum(
      [&](int r, int v) { store(totals + r * kTileOutputs + v * kWidth, load(job.bias + v * kWidth)); });

  for (int64_t group = 0, offset = 0; group < groups; ++group, ++of_rows) {
    asm volatile("" ::: "memory");  // or the totals would take the sums' registers
    Ints sums[kRows][kVectors];
    for_each_sum([&](int r, int v) {
      sums[r][v] =
          in_register(Dots::kStartsAnywhere && Dots::kTakesCodes ? splat(of_rows[r * groups].sum) : Ints{});
    });
    const auto add_quads = [&](int shift) {
      typename Dots::Weights weights[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const Bytes line = load(codes[v] + offset);
        weights[v] = Dots::prepare(kBits == 8 ? line : (Bytes)((Vec<uint32_t>)line >> shift & 0x0F0F0F0F));
      }
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        int32_t quad;
        std::memcpy(&quad, values + r * stride, sizeof quad);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) sums[r][v] = Dots::add(sums[r][v], weights[v], (Bytes)splat(quad));
      }
      values += 4;
    };
    const int64_t end = offset + lines * kLineBytes;
    do {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; v += kPanelVectors)
        __builtin_prefetch(codes[v] + offset + kPrefetchBytes);
      add_quads(0);
      if constexpr (kBits == 4) {
        asm volatile("" ::: "memory");  // reading the line again is cheaper than a register for it
        add_quads(4);
      }
    } while ((offset += kLineBytes) < end);

    for_each_sum([&](int r, int v) { sums[r][v] = in_register(sums[r][v]); });
    asm volatile("" ::: "memory");
    Floats of_outputs[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const int64_t at = scales[v] + group * kPanelOutputs;
      of_outputs[v] = weight.has_bfloat16_scales
                          ? load_as_floats(static_cast<const BFloat16*>(weight.scales) + at)
                          : load(static_cast<const float*>(weight.scales) + at);
    }
    for_each_sum([&](int r, int v) {
      const GroupScale& of_row = of_rows[r * groups];
      const Ints dots =
          Dots::total(sums[r][v]) + (Dots::kTakesCodes && !Dots::kStartsAnywhere ? of_row.sum : 0);
      float* total = totals + r * kTileOutputs + v * kWidth;
      store(total, fma(__builtin_convertvector(dots, Floats), of_outputs[v] * of_row.scale, load(total)));
    });
  }
}

// Indexed by rows - 1.
template <template <int> class Method, int kBits>
constexpr auto kTiles = []<int... index>(std::integer_sequence<int, index...>) {
  return std::array{&multiply_tile<Method, kBits, index + 1>...};
}(std::make_integer_sequence<int, kMostRows>{});

}  // namespace

void low_bit_linear(int64_t rows, int64_t inputs, const Patch& input, const LowBitWeight& weight,
                    const float* bias, const Patch& result) {
  foresight::note_weight(weight.codes,
                         round_up(weight.outputs, kPanelOutputs) * weight.groups * weight.lines * 4,
                         foresight::room_beside(rows));
  const QuantisedRows quantised(rows, inputs, input, weight);
  const auto& tiles = has_byte_dots() ? (weight.bits == 8 ? kTiles<FusedDots, 8> : kTiles<FusedDots, 4>)
                                      : (weight.bits == 8 ? kTiles<PlainDots, 8> : kTiles<PlainDots, 4>);
  const int64_t blocks = ceil_div(rows, kBlockRows), strips = ceil_div(weight.outputs, kTileOutputs);
  const int64_t work = (rows / blocks + kRowsForReading) * kTileOutputs * quantised.length;
  // Neighbouring tasks share the larger of the two operands.
  const bool by_rows = rows > weight.outputs;
  parallel_for(blocks * strips, kLeastChunkWork / work, [&](int64_t begin, int64_t end) {
    alignas(kAlignment) float totals[kMostRows * kTileOutputs], offsets[kTileOutputs] = {};
    for (int64_t task = begin; task < end; ++task) {
      const int64_t block = by_rows ? task / strips : task % blocks;
      const int64_t output = (by_rows ? task % strips : task / blocks) * kTileOutputs;
      const int64_t outputs = std::min<int64_t>(kTileOutputs, weight.outputs - output);
      if (bias) std::copy_n(bias + output, outputs, offsets);
      const int64_t last_row = rows * (block + 1) / blocks;
      for (int64_t row = rows * block / blocks, count; row < last_row; row += count) {
        count = ceil_div(last_row - row, ceil_div(last_row - row, kMostRows));
        tiles[count - 1]({weight, quantised, row, output, offsets, totals});
        Patch to = result;
        to.start += row * result.row_step + output * result.column_step;
        copy_tile(to, patch_of(Matrix<float>{totals, kTileOutputs}), count, outputs);
      }
    }
  });
}

}  // namespace penlight::kernels
