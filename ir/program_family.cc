#include "sluice/ir/program_family.h"

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "sluice/ir/family_definition.h"
#include "sluice/ir/status_macros.h"

namespace sluice {

ProgramFamily::ProgramFamily(std::vector<SymbolicInput> inputs, Build build,
                             const std::vector<std::string>& other_sizes) {
  internal::FamilyDefinition definition = {.inputs = std::move(inputs)};
  definition.size_names = internal::SizeNames(definition.inputs, other_sizes);
  definition.build =
      [build = std::move(build)](const internal::FamilyRequest& request)
      -> absl::StatusOr<internal::FamilyStage> {
    if (!build) return absl::InvalidArgumentError("the family has no function");
    SLUICE_ASSIGN_OR_RETURN(Program program, build(request.sizes));
    return internal::FamilyStage{std::move(program)};
  };
  *this = ProgramFamily(std::move(definition));
}

ProgramFamily::ProgramFamily(internal::FamilyDefinition definition)
    : definition_(
          std::make_shared<internal::FamilyDefinition>(std::move(definition))) {
}

const std::vector<std::string>& ProgramFamily::size_names() const {
  return definition_->size_names;
}

}  // namespace sluice
