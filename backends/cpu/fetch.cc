#include "sluice/backends/cpu/fetch.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "sluice/backends/cpu/workers.h"
#include "sluice/backends/lowering/plan/rounding.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cpu {

class Fetcher::FetchKernel final : public Kernel {
 public:
  FetchKernel(const Fetcher& fetcher, const lowering::FetchStep& step,
              const std::optional<Stretch>& stretch, int threads)
      : fetcher_(fetcher),
        constant_(fetcher.constants_.at(step.source.buffer)),
        step_(step),
        stretch_(stretch),
        piece_bytes_(step.length * step.inner_bytes),
        bytes_(step.outer * step.count * piece_bytes_) {
    constexpr double kByteNs = 0.12;  // From the system's cache, and checked.
    cost_ =
        Cost::Divisible(kByteNs * static_cast<double>(bytes_),
                        static_cast<int>(std::min<int64_t>(threads, shares())));
  }

  void Run(Context& context) const override {
    const auto* starts =
        step_.starts
            ? reinterpret_cast<const int64_t*>(context.At(*step_.starts))
            : nullptr;
    ParallelFor(shares(), cost_.threads, [&](int64_t first, int64_t last) {
      const absl::Status status =
          Fill(starts, context.At(step_.destination), first * kShareBytes,
               std::min(last * kShareBytes, bytes_));
      if (!status.ok()) context.Fail(status);
    });
    if (stretch_) {
      fetcher_.ReadAhead(stretch_->begin, stretch_->end);
    } else if (step_.outer * step_.count == 1 && bytes_ >= kShareBytes) {
      // A large slice is most often one of a loop that takes them in turn.
      constant_.ReadAhead(SourceOf(starts, 0) + bytes_, bytes_);
    }
  }

 private:
  // Threads divide the destination at multiples of this.
  static constexpr int64_t kShareBytes = 16 * LateConstant::kBlockBytes;

  int64_t shares() const { return CeilDiv(bytes_, kShareBytes); }

  // The destination is a row of pieces, each adjacent in the constant too.
  int64_t SourceOf(const int64_t* starts, int64_t piece) const {
    const int64_t start = starts != nullptr ? starts[piece % step_.count] : 0;
    return step_.source.offset +
           (piece / step_.count * step_.extent + start) * step_.inner_bytes;
  }

  absl::Status Fill(const int64_t* starts, std::byte* destination,
                    int64_t begin, int64_t end) const {
    LateConstant::Cursor cursor(constant_);
    for (int64_t piece = begin / piece_bytes_; begin < end; ++piece) {
      const int64_t skipped = begin - piece * piece_bytes_;
      const int64_t count = std::min(piece_bytes_ - skipped, end - begin);
      SLUICE_RETURN_IF_ERROR(
          cursor.Read(SourceOf(starts, piece) + skipped,
                      absl::MakeSpan(destination + begin, count)));
      begin += count;
    }
    return absl::OkStatus();
  }

  const Fetcher& fetcher_;
  const LateConstant& constant_;
  lowering::FetchStep step_;
  std::optional<Stretch> stretch_;
  int64_t piece_bytes_;
  int64_t bytes_;
};

absl::StatusOr<std::shared_ptr<Fetcher>> Fetcher::Open(
    const lowering::Plan& plan) {
  auto fetcher = std::make_shared<Fetcher>();
  for (int i = 0; i < plan.buffers.size(); ++i) {
    if (plan.buffers[i].kind != lowering::Buffer::Kind::kLate) continue;
    SLUICE_ASSIGN_OR_RETURN(LateConstant constant,
                            LateConstant::Open(plan.buffers[i].data));
    fetcher->constants_.emplace(lowering::BufferId(i), std::move(constant));
  }
  return fetcher;
}

KernelPtr Fetcher::Compile(const lowering::FetchStep& step, int threads) {
  std::optional<Stretch> stretch;
  if (!step.starts && step.outer == 1) {
    const int64_t begin = stream_.empty() ? 0 : stream_.back().end;
    const int64_t bytes = step.length * step.inner_bytes;
    stretch = stream_.emplace_back(Stretch{begin, begin + bytes,
                                           &constants_.at(step.source.buffer),
                                           step.source.offset});
    lead_bytes_ = std::max(lead_bytes_, bytes);
  }
  return std::make_unique<FetchKernel>(*this, step, stretch, threads);
}

void Fetcher::ReadAhead(int64_t begin, int64_t end) const {
  const int64_t from = begin == 0 ? end : begin + lead_bytes_;
  const int64_t to = end + lead_bytes_;
  for (auto next = std::ranges::upper_bound(stream_, from, {}, &Stretch::end);
       next != stream_.end() && next->begin < to; ++next) {
    const int64_t first = std::max(from, next->begin);
    next->constant->ReadAhead(next->offset + first - next->begin,
                              std::min(to, next->end) - first);
  }
}

}  // namespace sluice::cpu
