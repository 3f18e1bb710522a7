#include "core/convert.h"

#include <cstring>

namespace penlight {
namespace {

template <class T>
constexpr bool kIsComplex = std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;
template <class T>
constexpr bool kIsHalf = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (kIsHalf<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != From{};
  } else if constexpr (kIsComplex<From> && !kIsComplex<To>) {
    return convert<To>(value.real());
  } else if constexpr (kIsHalf<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, uint8_t>) {
    return low_byte(value);
  } else if constexpr (std::is_floating_point_v<From> && std::is_unsigned_v<To>) {
    return value < 0 ? static_cast<To>(static_cast<int64_t>(value))
                     : static_cast<To>(static_cast<uint64_t>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class To, class From>
void convert_each(char* to, int64_t to_step, const char* from, int64_t from_step, int64_t count) {
  for (; count > 0; --count, to += to_step, from += from_step) {
    From value;
    if constexpr (std::is_same_v<From, bool>) {
      value = *from != 0;  // a view of bytes as bool can hold any value
    } else {
      std::memcpy(&value, from, sizeof value);
    }
    const To result = convert<To>(value);
    std::memcpy(to, &result, sizeof result);
  }
}

}  // namespace

ConvertLoop convert_loop(DType to, DType from) {
  return visit_dtype(to, [from]<class To>(To) {
    return visit_dtype(from, []<class From>(From) -> ConvertLoop { return convert_each<To, From>; });
  });
}

}  // namespace penlight
