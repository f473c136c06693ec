// Where a session computes, and where a buffer lies.

#ifndef SLUICE_BACKENDS_DEVICE_H_
#define SLUICE_BACKENDS_DEVICE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace sluice {

// Only a name: whether the device exists shows when a session is created.
class Device {
 public:
  enum class Kind : uint8_t { kCpu, kCuda };

  static constexpr Device Cpu() { return {Kind::kCpu, 0}; }
  static constexpr Device Cuda(int index = 0) { return {Kind::kCuda, index}; }
  // A GPU if one is usable, otherwise the CPU. InitializeRuntime may say which.
  static Device Default();
  // "cpu", "cuda" or "cuda:N".
  static absl::StatusOr<Device> Parse(std::string_view text);

  constexpr Kind kind() const { return kind_; }
  constexpr int index() const { return index_; }

  // "cpu" or "cuda:N".
  std::string ToString() const;

  constexpr bool operator==(const Device&) const = default;

  template <typename Sink>
  friend void AbslStringify(Sink& sink, Device device) {
    sink.Append(device.ToString());
  }

 private:
  constexpr Device(Kind kind, int index) : kind_(kind), index_(index) {}

  Kind kind_;
  int index_;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_DEVICE_H_
