#include "sluice/backends/session/replicas/replica.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/backends/collectives/vote.h"
#include "sluice/backends/lowering/replicas/replicated_variables.h"
#include "sluice/backends/session/checkpoint.h"
#include "sluice/backends/session/replicas/pieces.h"
#include "sluice/ir/deferred.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/file.h"

namespace sluice {

using collectives::ChecksumOf;
using collectives::Occasion;

absl::Status Replica::Together(Occasion occasion,
                               absl::FunctionRef<absl::Status()> work) {
  const std::scoped_lock turn(peers_.cluster());
  const int64_t votes = peers_.votes();
  absl::Status status = work();
  if (!status.ok() && peers_.votes() == votes)
    peers_.Vote({.occasion = occasion, .failure = status}).IgnoreError();
  return status;
}

absl::Status Replica::Write(const std::string& variable, const Array& whole) {
  if (!replication_.replicated.contains(variable))
    return instance_.Write(variable, whole);
  const bool is_sharded = IsSharded(variable);
  const bool reads_parts = is_sharded && internal::Deferred::HasParts(whole);
  SLUICE_ASSIGN_OR_RETURN(
      const Array source,
      reads_parts ? whole : internal::Deferred::InMemory(whole));
  SLUICE_ASSIGN_OR_RETURN(
      const Array value,
      is_sharded ? PieceOf(source, replication_.ShardType(whole.type()),
                           replication_.index)
                 : source);
  // To compare all of a sharded one, each replica would have to read it all.
  const TensorType start = {whole.dtype(), {lowering::kLeastShardedElements}};
  SLUICE_ASSIGN_OR_RETURN(const Array compared,
                          is_sharded ? PieceOf(source, start, 0) : value);
  const int64_t digest = ChecksumOf(AsChars(compared.bytes()));
  instance_.add_to_variables_digest(digest -
                                    std::exchange(digests_[variable], digest));
  return instance_.Write(variable, value);
}

void Replica::CopyDigestsFrom(const Replica& other) {
  digests_ = other.digests_;
  for (const auto& [name, digest] : digests_)
    instance_.add_to_variables_digest(digest);
}

absl::StatusOr<Array> Replica::Gather(const NamedType& wanted) {
  const auto& [variable, type] = wanted;
  const absl::StatusOr<Array> own = instance_.Read(variable);
  absl::StatusOr<Array> all =
      own.ok() ? Array::Zeros(
                     {type.dtype, {replication_.count, own->element_count()}})
               : own;
  SLUICE_RETURN_IF_ERROR(
      peers_
          .Agree({.occasion = Occasion::kRead,
                  .choice = ChecksumOf(absl::StrCat(variable, type)),
                  .subject = "which variable to read",
                  .failure = all.status()})
          .status());
  std::byte* bytes = all->mutable_bytes().data();
  SLUICE_RETURN_IF_ERROR(
      peers_.cluster().Gather(own->bytes(), bytes, peers_.timeout()));
  return Array::Share(type, {std::make_shared<Array>(*std::move(all)), bytes});
}

absl::StatusOr<std::vector<bool>> Replica::FindDiffering(
    absl::Span<const NamedType> variables) {
  std::string listed;
  // Each checksum and its complement, whose highest shows the lowest checksum.
  std::vector<int64_t> highest;
  for (const auto& [name, type] : variables) {
    absl::StrAppend(&listed, name, type);
    SLUICE_ASSIGN_OR_RETURN(const Array value,
                            IsSharded(name) ? Array() : instance_.Read(name));
    const int64_t checksum = ChecksumOf(AsChars(value.bytes()));
    highest.insert(highest.end(), {checksum, ~checksum});
  }
  SLUICE_RETURN_IF_ERROR(peers_
                             .Agree({.occasion = Occasion::kSave,
                                     .choice = ChecksumOf(listed),
                                     .subject = "which variables to save"})
                             .status());
  SLUICE_RETURN_IF_ERROR(
      peers_.cluster().Maximize(absl::MakeSpan(highest), peers_.timeout()));
  std::vector<bool> differs(variables.size());
  for (size_t i = 0; i < differs.size(); ++i)
    differs[i] = highest[2 * i] != ~highest[2 * i + 1];
  return differs;
}

absl::Status Replica::Save(absl::Span<const NamedType> variables,
                           const std::filesystem::path& path) {
  SLUICE_ASSIGN_OR_RETURN(const std::vector<bool> differs,
                          FindDiffering(variables));
  std::vector<NamedType> tensors(variables.begin(), variables.end());
  std::vector<const std::string*> sources;  // By tensor: its variable.
  sources.reserve(variables.size());
  for (const NamedType& variable : variables) sources.push_back(&variable.name);
  for (size_t i = 0; i < variables.size(); ++i) {
    if (!differs[i]) continue;
    tensors.push_back(checkpoint::CopiesOf(variables[i], replication_.count));
    sources.push_back(&variables[i].name);
  }
  // The writer asks for each tensor by its position plus one, and ends with 0.
  const auto ask = [&](int64_t number, const absl::Status& failure) {
    return peers_.Agree(
        {.occasion = Occasion::kSave, .number = number, .failure = failure});
  };
  const auto gather = [&](int64_t i) {
    return Gather({*sources[i], tensors[i].type});
  };
  if (replication_.index > 0) {
    while (true) {
      SLUICE_ASSIGN_OR_RETURN(const int64_t number, ask(0, absl::OkStatus()));
      if (number == 0) return absl::OkStatus();
      // The writer fails too, and says so next.
      gather(number - 1).IgnoreError();
    }
  }
  const auto read = [&](int i) -> absl::StatusOr<Array> {
    if (i < variables.size() && !IsSharded(*sources[i]))
      return instance_.Read(*sources[i]);
    SLUICE_RETURN_IF_ERROR(ask(i + 1, absl::OkStatus()).status());
    return gather(i);
  };
  return ask(0, checkpoint::Save(tensors, read, path)).status();
}

}  // namespace sluice
