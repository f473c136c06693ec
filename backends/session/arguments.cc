#include "sluice/backends/session/arguments.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::arguments {
namespace {

std::string Names(absl::Span<const NamedType> ports) {
  constexpr int kShown = 16;
  if (ports.empty()) return "none";
  const auto quote = [](std::string* text, const NamedType& port) {
    *text += Quoted(port.name);
  };
  return absl::StrCat(absl::StrJoin(ports.subspan(0, kShown), ", ", quote),
                      ports.size() > kShown ? ", ..." : "");
}

uintptr_t AddressOf(const BufferView& buffer) {
  return reinterpret_cast<uintptr_t>(buffer.data());
}

struct Extent {
  Device::Kind memory;
  uintptr_t begin;
  uintptr_t end;
  bool written;
  const NamedType* port;  // Null for the arena.

  std::string Describe() const {
    if (port == nullptr) return "the arena";
    return absl::StrCat(written ? "output " : "input ", Quoted(port->name));
  }
};

// By port: which of `given` has its name.
template <typename Named>
absl::StatusOr<std::vector<const Named*>> MatchNames(
    absl::Span<const NamedType> ports, absl::Span<const Named> given,
    absl::Span<const std::string> optional) {
  std::vector<const Named*> matches(ports.size());
  for (int i = 0; i < given.size(); ++i) {
    int index = i;
    if (i >= ports.size() || ports[i].name != given[i].name) {
      SLUICE_ASSIGN_OR_RETURN(index, IndexOf("input", ports, given[i].name));
    }
    if (std::exchange(matches[index], &given[i]) != nullptr) {
      return InvalidArgument("input ", Quoted(given[i].name),
                             " is given twice");
    }
  }
  for (int i = 0; i < ports.size(); ++i) {
    if (matches[i] != nullptr ||
        std::ranges::count(optional, ports[i].name) > 0)
      continue;
    return InvalidArgument("input ", Quoted(ports[i].name), " (", ports[i].type,
                           ") is missing: got ", given.size(),
                           " of the program's inputs: ", Names(ports));
  }
  return matches;
}

}  // namespace

absl::StatusOr<int> IndexOf(std::string_view role,
                            absl::Span<const NamedType> ports,
                            std::string_view name) {
  const auto found = std::ranges::find(ports, name, &NamedType::name);
  if (found != ports.end()) return static_cast<int>(found - ports.begin());
  return InvalidArgument("the program has no ", role, " ", Quoted(name),
                         "; its ", role, "s are: ", Names(ports));
}

absl::Status CheckType(std::string_view role, const NamedType& port,
                       const TensorType& given) {
  if (given == port.type) return absl::OkStatus();
  return InvalidArgument(role, " ", Quoted(port.name), " must be ", port.type,
                         ", but got ", given);
}

absl::StatusOr<std::vector<BufferView>> InputsByName(
    absl::Span<const NamedType> ports, absl::Span<const NamedArray> given) {
  SLUICE_ASSIGN_OR_RETURN(const auto matches, MatchNames(ports, given, {}));
  std::vector<BufferView> views;
  views.reserve(ports.size());
  for (int i = 0; i < ports.size(); ++i) {
    SLUICE_RETURN_IF_ERROR(
        CheckType("input", ports[i], matches[i]->array.type()));
    views.push_back(BufferView::Reading(matches[i]->array));
  }
  return views;
}

absl::StatusOr<std::vector<const BufferView*>> ViewsByName(
    absl::Span<const NamedType> ports, absl::Span<const NamedView> given,
    absl::Span<const std::string> optional) {
  SLUICE_ASSIGN_OR_RETURN(const auto matches,
                          MatchNames(ports, given, optional));
  std::vector<const BufferView*> views;
  views.reserve(ports.size());
  for (const NamedView* match : matches)
    views.push_back(match != nullptr ? &match->view : nullptr);
  return views;
}

absl::Status CheckCount(std::string_view role,
                        absl::Span<const NamedType> ports, size_t buffers) {
  if (buffers == ports.size()) return absl::OkStatus();
  return InvalidArgument("got ", buffers, " ", role,
                         " buffers, but the program has ", ports.size(), ": ",
                         Names(ports));
}

absl::Status CheckBuffers(std::string_view role,
                          absl::Span<const NamedType> ports,
                          absl::Span<const BufferView> buffers, Device device) {
  SLUICE_RETURN_IF_ERROR(CheckCount(role, ports, buffers.size()));
  for (int i = 0; i < ports.size(); ++i) {
    const BufferView& buffer = buffers[i];
    const auto refuse = [&](const auto&... pieces) {
      return InvalidArgument(role, " ", Quoted(ports[i].name), " ", pieces...);
    };
    SLUICE_RETURN_IF_ERROR(CheckType(role, ports[i], buffer.type()));
    if (buffer.device() != device && buffer.device() != Device::Cpu()) {
      return refuse("is on ", buffer.device(), ", but the session is on ",
                    device);
    }
    if (buffer.type().element_count() == 0) continue;
    if (buffer.data() == nullptr) return refuse("is a null pointer");
    if (role == "output" && !buffer.writable()) return refuse("is read-only");
    const int64_t alignment = ByteSize(buffer.type().dtype);
    if ((AddressOf(buffer) & (alignment - 1)) != 0) {
      return refuse("is misaligned: its address must be a multiple of ",
                    alignment);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckDisjoint(absl::Span<const NamedType> input_ports,
                           absl::Span<const BufferView> inputs,
                           absl::Span<const NamedType> output_ports,
                           absl::Span<const BufferView> outputs,
                           const std::optional<BufferView>& arena) {
  absl::InlinedVector<Extent, 64> extents;
  const auto add = [&](const BufferView& buffer, bool written,
                       const NamedType* port) {
    const int64_t bytes = buffer.type().byte_size();
    if (bytes == 0) return;
    extents.push_back({buffer.device().kind(), AddressOf(buffer),
                       AddressOf(buffer) + bytes, written, port});
  };
  for (int i = 0; i < inputs.size(); ++i) {
    add(inputs[i], false, &input_ports[i]);
  }
  for (int i = 0; i < outputs.size(); ++i) {
    add(outputs[i], true, &output_ports[i]);
  }
  if (arena.has_value()) add(*arena, true, nullptr);
  std::ranges::sort(extents, [](const Extent& a, const Extent& b) {
    return std::tie(a.memory, a.begin, a.written) <
           std::tie(b.memory, b.begin, b.written);
  });

  // Only the extent that reaches furthest need be compared: whatever else
  // overlaps the next one overlaps that too, and so both are inputs.
  const Extent* furthest = nullptr;
  for (const Extent& extent : extents) {
    const bool overlaps = furthest != nullptr &&
                          furthest->memory == extent.memory &&
                          furthest->end > extent.begin;
    if (overlaps && (furthest->written || extent.written)) {
      return InvalidArgument(extent.Describe(), " overlaps ",
                             furthest->Describe());
    }
    if (!overlaps || extent.end > furthest->end) furthest = &extent;
  }
  return absl::OkStatus();
}

absl::Status CheckNoSizes(const Sizes& sizes) {
  if (sizes.empty()) return absl::OkStatus();
  return InvalidArgument("a Program has one size, so it has no size ",
                         Quoted(sizes.begin()->first));
}

absl::Status CheckArena(const BufferView& arena, Device device,
                        int64_t alignment, int64_t needed_bytes) {
  SLUICE_RETURN_IF_ERROR(Annotate(arena.type().Validate(), "the arena"));
  if (arena.device() != device) {
    return InvalidArgument("the arena is on ", arena.device(),
                           ", but the session is on ", device);
  }
  const int64_t bytes = arena.type().byte_size();
  if (bytes < needed_bytes) {
    return ResourceExhausted("the arena has ", bytes,
                             " bytes, but the program needs ", needed_bytes);
  }
  if (bytes == 0) return absl::OkStatus();
  if (arena.mutable_data() == nullptr) {
    return InvalidArgument("the arena is null or read-only");
  }
  if (AddressOf(arena) % alignment != 0) {
    return InvalidArgument(
        "the arena is misaligned: its address must be a multiple of ",
        alignment);
  }
  return absl::OkStatus();
}

}  // namespace sluice::arguments
