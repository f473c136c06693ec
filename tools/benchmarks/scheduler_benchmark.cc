// Orders and packs every problem in a folder, checks each result, and prints
// it beside the bound and the peers' results.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/file.h"
#include "sluice/scheduler/order.h"
#include "sluice/scheduler/pack.h"
#include "sluice/scheduler/problem.h"
#include "sluice/scheduler/problem_files.h"
#include "tools/benchmarks/scheduler_programs.h"

namespace sluice {
namespace {

using scheduler::Effort;
using scheduler::Lifetime;
using scheduler::Packing;
using Path = std::filesystem::path;

// The numbers of peers.tsv, by problem and column.
class Peers {
 public:
  static absl::StatusOr<Peers> Read(const Path& folder) {
    Peers peers;
    const Path path = folder / "peers.tsv";
    if (std::error_code error; !std::filesystem::exists(path, error)) {
      return peers;
    }
    SLUICE_ASSIGN_OR_RETURN(const MappedFile file,
                            MappedFile::Open(path.string()));
    std::vector<std::string> header;
    for (std::string_view line : absl::StrSplit(file.contents(), '\n')) {
      const std::vector<std::string> row =
          absl::StrSplit(absl::StripAsciiWhitespace(line), '\t');
      if (header.empty()) header = row;
      for (size_t i = 1; i < std::min(row.size(), header.size()); ++i) {
        if (int64_t bytes = 0; absl::SimpleAtoi(row[i], &bytes)) {
          peers.bytes_[{row[0], header[i]}] = bytes;
        }
      }
    }
    return peers;
  }

  // The lowest of those columns that the problem has, or else 0.
  int64_t Best(const Path& problem,
               std::initializer_list<const char*> columns) const {
    int64_t best = 0;
    for (const char* column : columns) {
      const auto found = bytes_.find({problem.stem().string(), column});
      if (found == bytes_.end()) continue;
      best = best == 0 ? found->second : std::min(best, found->second);
    }
    return best;
  }

 private:
  std::map<std::pair<std::string, std::string>, int64_t> bytes_;
};

// A column of ratios, which keeps its own summary.
class Ratios {
 public:
  std::string Add(int64_t ours, int64_t theirs) {
    if (ours == 0 || theirs == 0) return "-";
    const double ratio =
        static_cast<double>(ours) / static_cast<double>(theirs);
    worst_ = std::max(worst_, ratio);
    log_sum_ += std::log(ratio);
    ++count_;
    return Show(ratio);
  }
  std::string Worst() const { return count_ == 0 ? "-" : Show(worst_); }
  std::string Mean() const {
    return count_ == 0 ? "-" : Show(std::exp(log_sum_ / count_));
  }

 private:
  static std::string Show(double x) { return absl::StrFormat("%.5f", x); }

  double worst_ = 0;
  double log_sum_ = 0;
  int count_ = 0;
};

double MillisecondsSince(absl::Time start) {
  return absl::ToDoubleMilliseconds(absl::Now() - start);
}

std::string NameOf(const Path& path) {
  return absl::Utf8SafeCEscape(path.stem().string());
}

// Sweeps through time to check the packing. Returns the most bytes live.
absl::StatusOr<int64_t> CheckedMaxLoad(const std::vector<Lifetime>& lifetimes,
                                       const Packing& packing) {
  std::multimap<std::pair<int64_t, bool>, size_t> events;  // Deaths go first.
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    const auto [begin, end, bytes] = lifetimes[i];
    if (begin == end || bytes == 0) continue;
    events.insert({{{begin, true}, i}, {{end, false}, i}});
  }
  std::map<int64_t, int64_t> bottom_by_top;
  int64_t load = 0;
  int64_t max_load = 0;
  for (const auto& [event, i] : events) {
    const int64_t bottom = packing.offsets[i];
    const int64_t top = bottom + lifetimes[i].bytes;
    if (const bool is_birth = event.second; !is_birth) {
      bottom_by_top.erase(top);
      load -= lifetimes[i].bytes;
      continue;
    }
    const auto above = bottom_by_top.upper_bound(bottom);
    if (bottom < 0 || top > packing.arena_bytes ||
        (above != bottom_by_top.end() && above->second < top)) {
      return absl::InternalError(absl::StrFormat("buffer %d is misplaced", i));
    }
    bottom_by_top[top] = bottom;
    load += lifetimes[i].bytes;
    max_load = std::max(max_load, load);
  }
  return max_load;
}

template <typename File>
absl::StatusOr<File> Load(const Path& path,
                          absl::StatusOr<File> (*parse)(std::string_view)) {
  SLUICE_ASSIGN_OR_RETURN(const MappedFile file,
                          MappedFile::Open(path.string()));
  absl::StatusOr<File> parsed = parse(file.contents());
  SLUICE_RETURN_IF_ERROR(Annotate(parsed.status(), Quoted(path.string())));
  return parsed;
}

absl::Status PrintOrders(const std::vector<Path>& paths, const Peers& peers,
                         Effort effort) {
  constexpr std::string_view kRow =
      "%-26s %6s %12s %8s %8s %8s %8s %8s %9s %8s\n";
  absl::PrintF(kRow, "problem", "ops", "peak", "/peers", "/known", "/bound",
               "bound/kn", "arena", "order ms", "pack ms");
  Ratios to_peers;
  Ratios to_known;
  Ratios to_bound;
  Ratios bounds;
  Ratios arenas;
  int proved = 0;
  for (const Path& path : paths) {
    SLUICE_ASSIGN_OR_RETURN(const auto file, Load(path, scheduler::ParseDag));
    absl::Time start = absl::Now();
    SLUICE_ASSIGN_OR_RETURN(const auto ordering, Order(file.problem, effort));
    const double order_ms = MillisecondsSince(start);
    SLUICE_RETURN_IF_ERROR(ValidateOrder(file.problem, ordering.order));
    start = absl::Now();
    const auto lifetimes = Lifetimes(file.problem, ordering.order);
    SLUICE_ASSIGN_OR_RETURN(const Packing packing, Pack(lifetimes, effort));
    const double pack_ms = MillisecondsSince(start);
    SLUICE_ASSIGN_OR_RETURN(const int64_t peak,
                            CheckedMaxLoad(lifetimes, packing));
    if (peak != ordering.peak_bytes) {
      return absl::InternalError(NameOf(path) + ": the reported peak is wrong");
    }
    proved += ordering.optimal ? 1 : 0;
    absl::PrintF(
        kRow, NameOf(path), absl::StrCat(file.problem.num_nodes),
        absl::StrCat(peak),
        to_peers.Add(
            peak, peers.Best(path, {"program_order", "inductor", "poprithms"})),
        to_known.Add(peak, peers.Best(path, {"best_known"})),
        to_bound.Add(peak, ordering.lower_bound_bytes),
        bounds.Add(ordering.lower_bound_bytes,
                   peers.Best(path, {"lower_bound"})),
        arenas.Add(packing.arena_bytes, peak),
        absl::StrFormat("%.1f", order_ms), absl::StrFormat("%.1f", pack_ms));
  }
  absl::PrintF(kRow, "largest", "", "", to_peers.Worst(), to_known.Worst(),
               to_bound.Worst(), bounds.Worst(), arenas.Worst(), "", "");
  absl::PrintF(kRow, "geometric mean", "", "", to_peers.Mean(), to_known.Mean(),
               to_bound.Mean(), bounds.Mean(), arenas.Mean(), "", "");
  absl::PrintF("proved optimal: %d of %d\n", proved, paths.size());
  return absl::OkStatus();
}

absl::Status PrintPackings(const std::vector<Path>& paths, const Peers& peers,
                           Effort effort) {
  constexpr std::string_view kRow = "%-26s %7s %12s %9s %9s %11s %9s\n";
  absl::PrintF(kRow, "problem", "buffers", "arena", "/max load", "/greedy",
               "/minimalloc", "ms");
  Ratios to_load;
  Ratios to_greedy;
  Ratios to_minimalloc;
  double total_ms = 0;
  for (const Path& path : paths) {
    SLUICE_ASSIGN_OR_RETURN(const auto file,
                            Load(path, scheduler::ParseLifetimes));
    const absl::Time start = absl::Now();
    SLUICE_ASSIGN_OR_RETURN(const Packing packing,
                            Pack(file.lifetimes, effort));
    const double ms = MillisecondsSince(start);
    total_ms += ms;
    SLUICE_ASSIGN_OR_RETURN(const int64_t load,
                            CheckedMaxLoad(file.lifetimes, packing));
    const int64_t arena = packing.arena_bytes;
    absl::PrintF(kRow, NameOf(path), absl::StrCat(file.lifetimes.size()),
                 absl::StrCat(arena), to_load.Add(arena, load),
                 to_greedy.Add(arena, peers.Best(path, {"greedy_by_size"})),
                 to_minimalloc.Add(arena, peers.Best(path, {"minimalloc"})),
                 absl::StrFormat("%.1f", ms));
  }
  absl::PrintF(kRow, "largest", "", "", to_load.Worst(), to_greedy.Worst(),
               to_minimalloc.Worst(), "");
  absl::PrintF(kRow, "geometric mean", "", "", to_load.Mean(), to_greedy.Mean(),
               to_minimalloc.Mean(), "");
  absl::PrintF("all together: %.1f s\n", total_ms / 1000);
  return absl::OkStatus();
}

absl::Status PrintFolder(const Path& folder, Effort effort) {
  std::map<Path, std::vector<Path>> by_extension;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    by_extension[entry.path().extension()].push_back(entry.path());
  }
  for (auto& [extension, paths] : by_extension) std::ranges::sort(paths);
  const std::vector<Path>& dags = by_extension[".dag"];
  const std::vector<Path>& csvs = by_extension[".csv"];
  if (error || (dags.empty() && csvs.empty())) {
    return InvalidArgument(Quoted(folder.string()), ": ",
                           error ? error.message() : "no .dag or .csv files");
  }
  SLUICE_ASSIGN_OR_RETURN(const Peers peers, Peers::Read(folder));
  if (!dags.empty()) SLUICE_RETURN_IF_ERROR(PrintOrders(dags, peers, effort));
  if (!csvs.empty()) SLUICE_RETURN_IF_ERROR(PrintPackings(csvs, peers, effort));
  return absl::OkStatus();
}

}  // namespace
}  // namespace sluice

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  CLI::App app("Measures the scheduler.");
  std::string folder;
  std::string effort = "default";
  int32_t ops = 0;
  CLI::Option_group* what = app.add_option_group("What to measure");
  what->require_option(1);
  what->add_option("FOLDER", folder,
                   "Holds .dag or .csv problems, and perhaps a peers.tsv");
  what->add_option("--scale", ops, "Builds, orders and packs this many ops")
      ->check(CLI::Range(100, 8'000'000));
  const CLI::Option* wide = what->add_flag(
      "--wide", "Runs a wide program under growing memory budgets");
  app.add_option("--effort", effort, "For the problems of a folder")
      ->check(CLI::IsMember({"default", "max"}));
  CLI11_PARSE(app, argc, argv);

  // `bazel run` starts elsewhere than the user did.
  const char* base = std::getenv("BUILD_WORKING_DIRECTORY");
  absl::Status status;
  if (ops > 0) {
    status = sluice::PrintSchedulerScale(ops);
  } else if (wide->count() > 0) {
    status = sluice::PrintBudgetGain();
  } else {
    status = sluice::PrintFolder(
        sluice::Path(base == nullptr ? "" : base) / folder,
        effort == "max" ? sluice::Effort::kMax : sluice::Effort::kDefault);
  }
  if (status.ok()) return 0;
  absl::FPrintF(stderr, "%s\n", status.message());
  return 1;
}
