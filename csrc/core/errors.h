// Errors that carry the Python exception type they should become.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace penlight {

enum class ErrorKind { Runtime, Index, Type, Value };

struct Error : std::runtime_error {
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind(kind) {}
  ErrorKind kind;
};

inline std::string describe(std::string_view text) { return std::string(text); }

template <class Number>
  requires std::is_arithmetic_v<Number>
std::string describe(Number number) {
  return std::to_string(number);
}

// Throws an error whose message joins the parts. Any type with a describe() overload can be a part.
template <ErrorKind kind = ErrorKind::Runtime, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  std::string message;
  ((message += describe(parts)), ...);
  throw Error(kind, message);
}

}  // namespace penlight
