#include "sluice/proto/onnx/blockers.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"

namespace sluice::onnx {
namespace {

constexpr size_t kMostLines = 30;

std::string_view GeneralAdvice(const absl::Status& status) {
  if (absl::IsUnimplemented(status)) {
    return "export the model without what is refused, or cut that part off "
           "with onnx.utils.extract_model and compute it elsewhere";
  }
  if (absl::IsNotFound(status)) return "put the external data beside the model";
  return "check that the sizes suit the model, and that onnx.checker takes it";
}

}  // namespace

void Blockers::Add(std::string_view where, const absl::Status& status,
                   std::string_view advice) {
  if (status.ok() || absl::IsAborted(status)) return;
  if (advice.empty()) advice = GeneralAdvice(status);
  if (std::ranges::count(advice_, advice) == 0) advice_.emplace_back(advice);
  const auto same = std::ranges::find(lines_, status, &Line::status);
  if (same != lines_.end()) {
    ++same->others;
  } else if (lines_.size() < kMostLines) {
    lines_.push_back({std::string(where), status});
  } else {
    ++unlisted_;
  }
}

void Blockers::AdviseFirst(std::string advice) {
  advice_.insert(advice_.begin(), std::move(advice));
}

bool Blockers::Has(const absl::Status& status) const {
  return std::ranges::any_of(lines_, [&](const Line& line) {
    return line.status.message().ends_with(status.message());
  });
}

absl::Status Blockers::ToStatus() const {
  if (empty()) return absl::OkStatus();
  const bool several = lines_.size() > 1;
  std::string text = several ? "several things block the import:" : "";
  for (const auto& [where, status, others] : lines_) {
    absl::StrAppend(&text, several ? "\n- " : "", where,
                    where.empty() ? "" : ": ", status.message());
    if (others > 0) absl::StrAppend(&text, " (and ", others, " more like it)");
  }
  if (unlisted_ > 0) absl::StrAppend(&text, "\n- and ", unlisted_, " more");
  if (skipped_ > 0) {
    absl::StrAppend(
        &text, "\nLater nodes that could not be fully checked: ", skipped_);
  }
  for (const std::string& step : advice_)
    absl::StrAppend(&text, "\nTry: ", step);
  return {lines_.front().status.code(), text};
}

}  // namespace sluice::onnx
