#include "sluice/backends/session/named_tensors.h"

#include <memory>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice {

NamedTensors::NamedTensors(absl::Span<const NamedView> inputs) {
  for (const auto& [name, view] : inputs) tensors_.emplace(name, Held{view});
}

void NamedTensors::Set(const std::string& name, const Array& array) {
  tensors_.insert_or_assign(name, Held{BufferView::Reading(array), array});
}

void NamedTensors::KeepOnly(absl::Span<const std::string> names) {
  const absl::flat_hash_set<std::string_view> kept(names.begin(), names.end());
  absl::erase_if(tensors_, [&](const auto& tensor) {
    return !kept.contains(tensor.first);
  });
}

const BufferView* NamedTensors::Find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found != tensors_.end() ? &found->second.view : nullptr;
}

absl::StatusOr<Array> NamedTensors::AsArray(const std::string& name) const {
  const auto& [view, owner] = tensors_.at(name);
  if (owner) return *owner;
  if (view.device() != Device::Cpu()) {
    return InvalidArgument("input ", Quoted(name),
                           " must lie on the host, not on ", view.device());
  }
  return Array::Share(
      view.type(),
      {std::shared_ptr<void>(), static_cast<const std::byte*>(view.data())});
}

absl::StatusOr<std::vector<BufferView>> NamedTensors::For(
    absl::Span<const NamedType> ports) const {
  std::vector<BufferView> views;
  views.reserve(ports.size());
  for (const NamedType& port : ports) {
    const BufferView* view = Find(port.name);
    if (view == nullptr)
      return InvalidArgument("input ", Quoted(port.name), " (", port.type,
                             ") is missing");
    SLUICE_RETURN_IF_ERROR(arguments::CheckType("input", port, view->type()));
    views.push_back(*view);
  }
  return views;
}

absl::StatusOr<std::vector<BufferView>> AllocateOutputs(
    absl::Span<const NamedType> ports, std::vector<NamedArray>& arrays) {
  std::vector<BufferView> views;
  for (const NamedType& port : ports) {
    absl::StatusOr<Array> array = Array::Zeros(port.type);
    if (!array.ok())
      return Annotate(array.status(), "output ", Quoted(port.name));
    views.push_back(BufferView::Writing(*array));
    arrays.push_back({port.name, *std::move(array)});
  }
  return views;
}

}  // namespace sluice
