// A backend that counts the plans that it compiles, and the bytes that it
// holds.

#ifndef SLUICE_TESTS_BACKENDS_SIZES_WATCHED_BACKEND_H_
#define SLUICE_TESTS_BACKENDS_SIZES_WATCHED_BACKEND_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "sluice/backends/session/executable.h"
#include "sluice/backends/session/open_backend.h"
#include "sluice/backends/session/session_factory.h"

namespace sluice {

class WatchedBackend final : public Backend, private Allocator {
 public:
  explicit WatchedBackend(
      std::shared_ptr<Backend> inner = OpenBackend({.threads = 1}).value())
      : inner_(std::move(inner)) {}

  int plans() const { return plans_; }
  int64_t bytes() const { return *bytes_; }
  int64_t most_bytes() const { return most_bytes_; }

  void ExpectManySizes() override { inner_->ExpectManySizes(); }
  lowering::Target& target() override { return inner_->target(); }
  const Allocator& allocator() const override { return *this; }

  absl::StatusOr<std::unique_ptr<CompiledPlan>> Compile(
      const lowering::Plan& plan, absl::Span<const Kernel> kernels) override {
    ++plans_;
    return inner_->Compile(plan, kernels);
  }

 private:
  const void* space() const override { return inner_->allocator().space(); }
  int64_t alignment() const override { return inner_->allocator().alignment(); }
  absl::Status CheckRoom(int64_t bytes) const override {
    return inner_->allocator().CheckRoom(bytes);
  }

  absl::StatusOr<Allocation> Allocate(int64_t bytes,
                                      std::string_view purpose) const override {
    absl::StatusOr<Allocation> memory =
        inner_->allocator().Allocate(bytes, purpose);
    if (!memory.ok()) return memory;
    most_bytes_ = std::max<int64_t>(most_bytes_, *bytes_ += bytes);
    return Allocation(memory->get(), [held = *memory, total = bytes_,
                                      bytes](std::byte*) { *total -= bytes; });
  }

  std::shared_ptr<Backend> inner_;
  std::atomic<int> plans_ = 0;
  std::shared_ptr<std::atomic<int64_t>> bytes_ =
      std::make_shared<std::atomic<int64_t>>(0);
  mutable std::atomic<int64_t> most_bytes_ = 0;
};

}  // namespace sluice

#endif  // SLUICE_TESTS_BACKENDS_SIZES_WATCHED_BACKEND_H_
