// What generated elementwise kernels are made of. A thread takes up to four neighbours of one row.
constexpr int kLanes = 4;

template <class T>
struct alignas(sizeof(T) * kLanes > 16 ? 16 : sizeof(T) * kLanes) Pack {
  T lane[kLanes];
};

template <class T>
DEVICE bool is_whole_pack(const T* first, int64 step, int count) {
  return step == 1 && count == kLanes && reinterpret_cast<uint64>(first) % alignof(Pack<T>) == 0;
}

template <class T>
DEVICE Pack<T> load(const T* first, int64 step, int count) {
  if (is_whole_pack(first, step, count)) return *reinterpret_cast<const Pack<T>*>(first);
  Pack<T> pack;
#pragma unroll
  for (int at = 0; at < kLanes; ++at) pack.lane[at] = first[at < count ? at * step : 0];
  return pack;
}

template <class T>
DEVICE void store(T* first, int64 step, int count, const Pack<T>& pack) {
  if (is_whole_pack(first, step, count)) {
    *reinterpret_cast<Pack<T>*>(first) = pack;
    return;
  }
#pragma unroll
  for (int at = 0; at < kLanes; ++at) {
    if (at < count) first[at * step] = pack.lane[at];
  }
}

union Constant {
  int64 whole;
  double real;
};

// Where a thread's elements are. With a `count` of 0 it has none.
template <int kOperands>
struct Place {
  int count;
  int64 index;  // of the first, along the row
  char* data[kOperands];
  int64 offset[kOperands], step[kOperands];
};

// Operands of any strides. Dimension 0 is the row.
template <int kOperands, int kRank>
struct Strided {
  char* data[kOperands];
  int64 rank, sizes[kRank], strides[kRank][kOperands];

  DEVICE Place<kOperands> locate() const {
    Place<kOperands> place;
    int64 rest = thread_number();
    place.index = take_digit(rest, (sizes[0] + kLanes - 1) / kLanes) * kLanes;
#pragma unroll
    for (int at = 0; at < kOperands; ++at) {
      place.data[at] = data[at];
      place.step[at] = strides[0][at];
      place.offset[at] = place.index * strides[0][at];
    }
#pragma unroll
    for (int dim = 1; dim < kRank; ++dim) {
      if (dim >= rank) break;
      const int64 digit = take_digit(rest, sizes[dim]);
#pragma unroll
      for (int at = 0; at < kOperands; ++at) place.offset[at] += digit * strides[dim][at];
    }
    place.count = rest ? 0 : minimum<int64>(sizes[0] - place.index, kLanes);
    return place;
  }
};

// Many sets of operands, each one run of memory, in one launch.
template <int kOperands, int kSets>
struct Batched {
  struct Set {
    int64 first_block, size;
    char* data[kOperands];
  } sets[kSets];

  DEVICE Place<kOperands> locate() const {
    int found = 0;
#pragma unroll
    for (int half = kSets / 2; half; half /= 2)
      found += sets[found + half].first_block <= blockIdx.x ? half : 0;
    Place<kOperands> place;
    place.index = (thread_number() - sets[found].first_block * kThreads) * kLanes;
    place.count = maximum<int64>(minimum<int64>(sets[found].size - place.index, kLanes), 0);
#pragma unroll
    for (int at = 0; at < kOperands; ++at) {
      place.data[at] = sets[found].data[at];
      place.step[at] = 1;
      place.offset[at] = place.index;
    }
    return place;
  }
};

// NumPy's functions that CUDA lacks, or defines otherwise.

template <class T>
DEVICE T floored_remainder(T a, T b) {
  const T rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// Taking the remainder off first makes 1 // 0.1 come to 9, although 1 / 0.1 rounds to 10.
template <class T>
DEVICE T floored_quotient(T a, T b) {
  const T rest = fmod(a, b), nearly = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
  return b == 0 ? a / b : nearly == 0 ? copysign(T(0), a / b) : rint(nearly);
}

template <class T>
DEVICE T logaddexp(T a, T b) {
  return maximum(a, b) + log1p(exp(a == b ? T(0) : -fabs(a - b)));  // equal infinities have no difference
}

// The lazy signs of a view: bit 0 conjugates, and bit 1 negates.
template <class T>
DEVICE Wide<T> with_signs(T x, int signs) {
  return signs & 2 ? -widen(x) : widen(x);
}
template <class T>
DEVICE Complex<T> with_signs(Complex<T> x, int signs) {
  return {signs & 2 ? -x.real : x.real, signs == 1 || signs == 2 ? -x.imaginary : x.imaginary};
}
