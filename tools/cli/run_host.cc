#include "sluice/tools/cli/run_host.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "sluice/backends/session/arguments.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/tools/cli/model.h"
#include "sluice/tools/cli/text.h"

namespace sluice::cli {
namespace {

std::atomic<bool> interrupted = false;

TensorType Stacked(int64_t count, TensorType item) {
  item.shape.insert(item.shape.begin(), count);
  return item;
}

absl::StatusOr<InputStream> FromFile(const HostStream& stream,
                                     const std::string& path, bool repeats) {
  SLUICE_ASSIGN_OR_RETURN(Array items, LoadInput(stream.name, path));
  const int64_t count = items.shape().empty() ? 0 : items.shape()[0];
  if (items.type() != Stacked(count, stream.type)) {
    return InvalidArgument("it needs items of ", stream.type,
                           " along a leading axis, but got ", items.type());
  }
  auto give = [name = stream.name, items = std::move(items), count, repeats,
               next = int64_t{0}](Array& item) mutable {
    if (next == count && repeats) next = 0;
    if (next == count) {
      return OutOfRange("input stream ", Quoted(name), " ended after ",
                        Counted(count, "item"));
    }
    const absl::Span<std::byte> bytes = item.mutable_bytes();
    std::copy_n(items.bytes().data() + bytes.size() * next++, bytes.size(),
                bytes.data());
    return absl::OkStatus();
  };
  return InputStream{stream.name, std::move(give)};
}

}  // namespace

RunHost::~RunHost() {
  if (options_.cancel != nullptr) sigaction(SIGINT, &previous_action_, nullptr);
}

absl::Status RunHost::ServeOnce(const Program& program, const Flags& flags) {
  return Serve(program, flags, nullptr);
}

absl::Status RunHost::ServeForEver(const Program& program, const Flags& flags,
                                   MakeUp make_up) {
  return Serve(program, flags, &make_up);
}

absl::Status RunHost::Serve(const Program& program, const Flags& flags,
                            const MakeUp* make_up) {
  const bool once = make_up == nullptr;
  SLUICE_ASSIGN_OR_RETURN(const std::vector<HostStream> streams,
                          StreamsOf(program));
  std::vector<NamedType> known;
  for (const HostStream& stream : streams) {
    if (stream.is_input) known.push_back({stream.name, stream.type});
  }
  for (const auto& [name, path] : flags.streams) {
    SLUICE_RETURN_IF_ERROR(
        arguments::IndexOf("input stream", known, name).status());
  }

  const std::vector<Graph::Output>& outputs = program.main().outputs;
  for (const HostStream& stream : streams) {
    const std::string name = Quoted(stream.name);
    if (const auto file = flags.streams.find(stream.name);
        file != flags.streams.end()) {
      absl::StatusOr<InputStream> served =
          FromFile(stream, file->second, !once);
      SLUICE_RETURN_IF_ERROR(Annotate(served.status(), "input stream ", name));
      options_.input_streams.push_back(*std::move(served));
    } else if (stream.is_input && once) {
      return InvalidArgument("input stream ", name, " (", stream.type,
                             ") needs --stream NAME=PATH");
    } else if (stream.is_input) {
      SLUICE_ASSIGN_OR_RETURN(Array made_up, (*make_up)(stream.type));
      options_.input_streams.push_back(
          {stream.name, [made_up = std::move(made_up)](Array& item) {
             item = made_up;
             return absl::OkStatus();
           }});
    } else if (!once) {
      options_.output_streams.push_back(
          {stream.name,
           [](const Array& /*item*/) { return absl::OkStatus(); }});
    } else if (std::ranges::count(outputs, stream.name, &Graph::Output::name) >
               0) {
      return InvalidArgument("output stream ", name, " and output ", name,
                             " would be written to one file");
    } else {
      Kept& kept = kept_.emplace_back(Kept{stream});
      options_.output_streams.push_back(
          {stream.name, [&kept](const Array& item) {
             ++kept.count;
             kept.bytes.insert(kept.bytes.end(), item.bytes().begin(),
                               item.bytes().end());
             return absl::OkStatus();
           }});
    }
  }
  return absl::OkStatus();
}

void RunHost::Watch(const Flags& flags) {
  interrupted = false;
  struct sigaction action = {};
  action.sa_handler = [](int /*signal*/) { interrupted = true; };
  action.sa_flags = SA_RESTART | SA_RESETHAND;  // A second one kills.
  sigaction(SIGINT, &action, &previous_action_);
  options_.cancel = &interrupted;
  options_.deadline = absl::Now() + flags.timeout;
  options_.grace = absl::ZeroDuration();  // The variables are not kept.
}

absl::Status RunHost::CheckUninterrupted() const {
  return options_.cancel != nullptr && *options_.cancel
             ? absl::CancelledError("the run was cancelled")
             : absl::OkStatus();
}

RunOptions RunHost::options(Trace* trace) const {
  RunOptions options = options_;
  options.trace = trace;
  return options;
}

absl::StatusOr<std::vector<NamedArray>> RunHost::Sent() const {
  std::vector<NamedArray> sent;
  sent.reserve(kept_.size());
  for (const auto& [stream, count, bytes] : kept_) {
    absl::StatusOr<Array> items =
        Array::FromBytes(Stacked(count, stream.type), bytes);
    SLUICE_RETURN_IF_ERROR(
        Annotate(items.status(), "output stream ", Quoted(stream.name)));
    sent.push_back({stream.name, *std::move(items)});
  }
  return sent;
}

}  // namespace sluice::cli
