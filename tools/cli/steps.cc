#include "sluice/tools/cli/steps.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "sluice/ir/errors.h"
#include "sluice/proto/file.h"
#include "sluice/tools/cli/text.h"

namespace sluice::cli {
namespace {

// A fused step is named after all of its ops, which may be dozens.
std::string FirstOps(std::string_view name) {
  constexpr size_t kWidth = 70;
  const std::vector<std::string_view> ops = absl::StrSplit(name, ", ");
  size_t shown = 1;
  size_t length = ops[0].size();
  for (; shown < ops.size() && length + ops[shown].size() < kWidth; ++shown) {
    length += 2 + ops[shown].size();
  }
  std::string first = Quoted(name.substr(0, length));
  if (shown == ops.size()) return first;
  return absl::StrCat(first, " and ", ops.size() - shown, " more");
}

}  // namespace

// The format's times are microseconds.
absl::Status WriteTrace(const Trace& trace, const std::string& path) {
  std::string events;
  for (const auto& [kind, list] :
       {std::pair("step", &trace.events), {"part", &trace.parts}}) {
    for (const Trace::Event& event : *list) {
      absl::StrAppend(
          &events, events.empty() ? "" : ",",
          Dump({{"name", event.name},
                {"cat", kind},
                {"ph", "X"},
                {"pid", 0},
                {"tid", event.thread},
                {"ts", static_cast<double>(event.start_ns) / 1e3},
                {"dur",
                 static_cast<double>(event.end_ns - event.start_ns) / 1e3}}));
    }
  }
  // Collectives overlap in any way, which only asynchronous events may.
  for (size_t id = 0; id < trace.collectives.size(); ++id) {
    const Trace::Event& event = trace.collectives[id];
    for (const auto& [phase, ns] :
         {std::pair("b", event.start_ns), {"e", event.end_ns}}) {
      absl::StrAppend(&events, ",",
                      Dump({{"name", event.name},
                            {"cat", "collective"},
                            {"ph", phase},
                            {"id", id},
                            {"pid", 0},
                            {"tid", 0},
                            {"ts", static_cast<double>(ns) / 1e3}}));
    }
  }
  return WriteFile(path, {R"({"traceEvents":[)", "\n", events,
                          R"(],"otherData":{"dropped_events":)",
                          absl::StrCat(trace.dropped_events), "}}\n"});
}

void StepTable::Add(const Trace& trace) {
  ++runs_;
  is_partial_ |= trace.dropped_events > 0;
  // By thread: the steps that have begun and not ended, outermost first.
  absl::flat_hash_map<int, std::vector<const Trace::Event*>> open;
  for (const Trace::Event& event : trace.events) {
    std::vector<const Trace::Event*>& around = open[event.thread];
    while (!around.empty() && around.back()->end_ns < event.end_ns) {
      around.pop_back();
    }
    const int64_t ns = event.end_ns - event.start_ns;
    if (!around.empty()) totals_[around.back()->name].ns -= ns;
    around.push_back(&event);
    Total& total = totals_[event.name];
    total.ns += ns;
    ++total.calls;
  }
}

std::vector<StepTable::Line> StepTable::Slowest(int count) const {
  double all_ns = 0;
  for (const auto& [name, total] : totals_) {
    all_ns += static_cast<double>(total.ns);
  }
  std::vector<Line> lines;
  lines.reserve(totals_.size());
  for (const auto& [name, total] : totals_) {
    const auto ns = static_cast<double>(total.ns);
    lines.push_back({name, ns / 1e6 / runs_, ns / std::max(all_ns, 1.0),
                     static_cast<double>(total.calls) / runs_});
  }
  std::ranges::sort(lines, [](const Line& a, const Line& b) {
    return std::tie(b.ms, a.name) < std::tie(a.ms, b.name);
  });
  lines.resize(std::min<size_t>(count, lines.size()));
  return lines;
}

Json StepTable::ToJson(int count) const {
  Json list = Json::array();
  for (const Line& line : Slowest(count)) {
    list.push_back({{"name", line.name},
                    {"ms", line.ms},
                    {"share", line.share},
                    {"calls", line.calls}});
  }
  return list;
}

std::string StepTable::ToText(int count) const {
  const std::vector<Line> lines = Slowest(count);
  if (lines.empty()) return "";
  std::string text =
      absl::StrFormat("\n%10s %6s %7s  step\n", "ms", "share", "calls");
  for (const Line& line : lines) {
    absl::StrAppendFormat(&text, "%10.4f %5.1f%% %7.6g  %s\n", line.ms,
                          100 * line.share, line.calls, FirstOps(line.name));
  }
  if (lines.size() < totals_.size()) {
    absl::StrAppend(&text, "--steps ", totals_.size(), " shows them all.\n");
  }
  if (is_partial_) {
    absl::StrAppend(&text, "Only a run's first ", Trace::kMaxEvents,
                    " calls are counted.\n");
  }
  return text;
}

}  // namespace sluice::cli
