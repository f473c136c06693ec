#include "sluice/tools/cli/budget_report.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "sluice/tools/cli/text.h"

namespace sluice::cli {
namespace {

std::string CostText(double cost) {
  return absl::StrFormat("about %.3g%% more work", 100 * cost);
}

int64_t LateBytes(const MemoryReport& report) {
  int64_t bytes = 0;
  for (const LateWeight& weight : report.late_weights) bytes += weight.bytes;
  return bytes;
}

std::string Heading(std::string_view label, const auto& list,
                    std::string_view noun) {
  return list.empty() ? "" : "\n" + Row(label, Counted(std::ssize(list), noun));
}

}  // namespace

void AddBudgetJson(const MemoryReport& report, Json& json) {
  json["recomputation_saved_bytes"] = report.recomputation_saved_bytes;
  json["recomputation_cost"] = report.recomputation_cost;
  json["splitting_cost"] = report.splitting_cost;
  json["late_weight_bytes"] = LateBytes(report);
  json["late_weight_cost"] = report.late_weight_cost;
  json["relative_time"] = report.relative_time();
  if (!report.explanation) return;
  Json& lists = json["explanation"];
  lists["split"] = lists["recomputed"] = lists["late_weights"] = Json::array();
  for (const SplitOps& split : report.split) {
    lists["split"].push_back({{"first_op", split.first_op},
                              {"last_op", split.last_op},
                              {"what", split.what},
                              {"axis", split.axis},
                              {"slices", split.slices},
                              {"cost", split.cost}});
  }
  for (const RecomputedTensor& tensor : report.recomputed) {
    lists["recomputed"].push_back({{"bytes", tensor.bytes},
                                   {"what", tensor.what},
                                   {"made_by", tensor.made_by},
                                   {"repeats", tensor.repeats},
                                   {"cost", tensor.cost}});
  }
  for (const LateWeight& weight : report.late_weights) {
    lists["late_weights"].push_back({{"bytes", weight.bytes},
                                     {"what", weight.what},
                                     {"needed_by", weight.needed_by},
                                     {"cost", weight.cost}});
  }
}

std::string BudgetTotalsText(const MemoryReport& report) {
  std::string text;
  if (!report.split.empty()) {
    text += Row("splitting",
                absl::StrCat(Counted(std::ssize(report.split), "loop"), " for ",
                             CostText(report.splitting_cost)));
  }
  if (!report.recomputed.empty()) {
    text += Row(
        "recomputation",
        absl::StrCat("saves ", FormatBytes(report.recomputation_saved_bytes),
                     " for ", CostText(report.recomputation_cost)));
  }
  if (!report.late_weights.empty()) {
    text += Row("late weights",
                absl::StrCat(FormatBytes(LateBytes(report)), " for ",
                             CostText(report.late_weight_cost)));
  }
  return text;
}

std::string BudgetListsText(const MemoryReport& report) {
  if (!report.explanation) return "";
  std::string text = Heading("split", report.split, "loop");
  for (const SplitOps& split : report.split) {
    text += Row("  " + Counted(split.slices, "slice"),
                absl::StrCat("axis ", split.axis, " of ", split.what, ", from ",
                             split.first_op, " to ", split.last_op, "; ",
                             CostText(split.cost)));
  }
  text += Heading("recomputed", report.recomputed, "tensor");
  for (const RecomputedTensor& tensor : report.recomputed) {
    text += Row(
        "  " + Counted(tensor.repeats, "time"),
        absl::StrCat(FormatBytes(tensor.bytes), ", ", tensor.what, ", made by ",
                     tensor.made_by, "; ", CostText(tensor.cost)));
  }
  text += Heading("read late", report.late_weights, "weight");
  for (const LateWeight& weight : report.late_weights) {
    text += Row("  weight",
                absl::StrCat(FormatBytes(weight.bytes), ", ", weight.what,
                             ", needed by ", weight.needed_by, "; ",
                             CostText(weight.cost)));
  }
  return text;
}

Json CurveJson(const std::vector<view::CurvePoint>& curve) {
  Json points = Json::array();
  for (const auto& [arena_bytes, session_bytes, relative_time] : curve) {
    points.push_back({{"arena_bytes", arena_bytes},
                      {"session_bytes", session_bytes},
                      {"relative_time", relative_time}});
  }
  return points;
}

std::string CurveText(const std::vector<view::CurvePoint>& curve) {
  std::string text =
      curve.empty() ? "" : "\n" + Row("estimated time", "within");
  for (const auto& [arena_bytes, session_bytes, relative_time] : curve) {
    text += Row(absl::StrFormat("  %.2f", relative_time),
                absl::StrCat("an arena of ", FormatBytes(arena_bytes), ", ",
                             FormatBytes(session_bytes), " in all"));
  }
  return text;
}

}  // namespace sluice::cli
