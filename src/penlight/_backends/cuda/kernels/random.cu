// Random numbers from Philox 4x32-10 (Salmon and others, 2011). An element's number follows from the key and
// its index alone.

struct Bits {
  uint32 word[4];
};

DEVICE Bits philox(uint64 key, uint64 counter) {
  constexpr uint64 kFirstFactor = 0xD2511F53, kSecondFactor = 0xCD9E8D57;
  constexpr uint32 kFirstStep = 0x9E3779B9, kSecondStep = 0xBB67AE85;
  Bits state{{uint32(counter), uint32(counter >> 32), 0, 0}};
  uint32 low_key = key, high_key = key >> 32;
#pragma unroll
  for (int round = 0; round < 10; ++round, low_key += kFirstStep, high_key += kSecondStep) {
    const uint64 first = kFirstFactor * state.word[0], second = kSecondFactor * state.word[2];
    state = {{uint32(second >> 32) ^ state.word[1] ^ low_key, uint32(second),
              uint32(first >> 32) ^ state.word[3] ^ high_key, uint32(first)}};
  }
  return state;
}

DEVICE uint64 joined(const Bits& bits, int half) {
  return uint64{bits.word[2 * half]} << 32 | bits.word[2 * half + 1];
}

// In [0, 1).
DEVICE double fraction(const Bits& bits, int half) { return (joined(bits, half) >> 11) * 0x1p-53; }

KERNEL uniform(int64 count, uint64 key, double low, double high, Element* result) {
  if (thread_number() >= count) return;
  const Element value = convert<Element>(low + (high - low) * fraction(philox(key, thread_number()), 0));
  const bool reaches_high = widen(value) >= widen(convert<Element>(high));
  result[thread_number()] = reaches_high ? convert<Element>(low) : value;
}

KERNEL normal(int64 count, uint64 key, double mean, double deviation, Element* result) {
  if (thread_number() >= count) return;
  using Real = decltype(Wide<Element>{} + 0.f);
  const Bits bits = philox(key, thread_number());
  const Real radius = sqrt(-2 * log(Real(1 - fraction(bits, 0))));
  result[thread_number()] = convert<Element>(mean + deviation * radius * cospi(Real(2 * fraction(bits, 1))));
}

KERNEL bernoulli(int64 count, uint64 key, double chance, double, Element* result) {
  if (thread_number() >= count) return;
  result[thread_number()] = convert<Element>(fraction(philox(key, thread_number()), 0) < chance);
}

// From `low` to `last`, both included. A 128-bit fraction of the range leaves no bias that could be seen.
KERNEL integers(int64 count, uint64 key, int64 low, int64 last, Element* result) {
  if (thread_number() >= count) return;
  const Bits bits = philox(key, thread_number());
  const uint64 range = uint64(last) - uint64(low) + 1, high = joined(bits, 0), part = high * range;
  const uint64 carry = part + __umul64hi(joined(bits, 1), range) < part;
  result[thread_number()] = convert<Element>(int64(low + (range ? __umul64hi(high, range) + carry : high)));
}

// A thread takes the four elements that one counter serves.
KERNEL drop(int64, int64 count, uint64 key, double chance, double scale, const Element* input,
            Element* result) {
  const Bits bits = philox(key, thread_number());
  const uint64 least = chance * 0x1p32;
#pragma unroll
  for (int lane = 0; lane < 4; ++lane) {
    const int64 at = thread_number() * 4 + lane;
    const Wide<Element> factor = bits.word[lane] >= least ? scale : 0;
    if (at < count) result[at] = convert<Element>(widen(input[at]) * factor);
  }
}
