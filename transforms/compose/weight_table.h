// The names of a program's weights, and the pass that makes variables of them.

#ifndef SLUICE_TRANSFORMS_COMPOSE_WEIGHT_TABLE_H_
#define SLUICE_TRANSFORMS_COMPOSE_WEIGHT_TABLE_H_

#include <map>
#include <set>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "sluice/ir/program.h"

namespace sluice::transforms {

class WeightTable {
 public:
  // `program` must be verified, and outlive this. Its entry points do not
  // count.
  explicit WeightTable(const Program& program);

  const std::map<std::string, Array>& weights() const { return weights_; }

  // The program, with a variable for each of the constants among `names`.
  absl::StatusOr<Program> Unfreeze(const std::set<std::string>& names) const;

 private:
  void Add(const Graph::Data& constant, const std::set<std::string>& taken);

  const Program& program_;
  std::map<std::string, Array> weights_;
  absl::flat_hash_map<const Graph::Data*, std::string> names_;  // Of constants.
};

}  // namespace sluice::transforms

#endif  // SLUICE_TRANSFORMS_COMPOSE_WEIGHT_TABLE_H_
