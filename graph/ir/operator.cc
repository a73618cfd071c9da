#include "graph/ir/operator.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"

namespace quern {
namespace {

size_t Length(const AttributeValue& value) {
  return std::visit([](const auto& list) { return list.size(); }, value);
}

absl::Status Conform(const AttributeSchema& schema, AttributeValue& value) {
  const AttributeValue& model = schema.default_value;
  // People write 6 for 6.0, and an empty list has no type of its own.
  if (const Dims* ints = std::get_if<Dims>(&value); ints && std::holds_alternative<Floats>(model)) {
    value = Floats(ints->begin(), ints->end());
  }
  if (value.index() != model.index()) {
    static constexpr std::string_view kTypes[] = {"integers", "floats", "text"};
    return InvalidArgument("expected ", kTypes[model.index()], ", got ", kTypes[value.index()]);
  }
  if (const auto* text = std::get_if<std::string>(&value)) {
    if (schema.choices.empty() || std::ranges::count(schema.choices, *text) != 0)
      return absl::OkStatus();
    return InvalidArgument("expected one of ", absl::StrJoin(schema.choices, ", "), ", got '",
                           *text, "'");
  }
  if (Length(model) == 1 && Length(value) != 1) {
    return InvalidArgument("expected one number, got ", Length(value));
  }
  return absl::OkStatus();
}

}  // namespace

bool Operator::Shows(std::string_view attribute, const AttributeValue& value) const {
  return std::ranges::none_of(attributes, [&](const AttributeSchema& schema) {
    return schema.is_later_addition && schema.name == attribute && schema.default_value == value;
  });
}

void OperatorRegistry::Add(Operator op) {
  std::string name = op.name;
  operators_.emplace(std::move(name), std::move(op));
}

const Operator* OperatorRegistry::Find(std::string_view name) const {
  const auto found = operators_.find(name);
  return found == operators_.end() ? nullptr : &found->second;
}

void OperatorRegistry::AddUpgrade(const std::string& op, uint32_t from_version, Upgrade upgrade) {
  upgrades_[{op, from_version}] = upgrade;
}

absl::Status OperatorRegistry::UpgradeNode(const Operator& op, uint32_t version,
                                           Attributes& attributes) const {
  if (version > op.version) {
    return Unimplemented("version ", version, " is newer than this Quern's ", op.version);
  }
  for (; version < op.version; ++version) {
    const auto upgrade = upgrades_.find({op.name, version});
    if (upgrade == upgrades_.end()) return Unimplemented("version ", version, " has no upgrade");
    ABSL_RETURN_IF_ERROR(upgrade->second(attributes));
  }
  return absl::OkStatus();
}

absl::Status CheckInputCount(const Operator& op, size_t count) {
  if (std::cmp_less(count, op.min_inputs)) {
    return InvalidArgument("expected at least ", op.min_inputs, " inputs, got ", count);
  }
  if (std::cmp_greater(count, op.max_inputs)) {
    return InvalidArgument("expected at most ", op.max_inputs, " inputs, got ", count);
  }
  return absl::OkStatus();
}

void DropExpansionAttributes(const Operator& op, Attributes& attributes) {
  for (const AttributeSchema& schema : op.attributes) {
    if (schema.only_for_expansion) attributes.erase(schema.name);
  }
}

absl::StatusOr<Attributes> CompleteAttributes(const Operator& op, Attributes given) {
  for (auto& [name, value] : given) {
    const auto schema = std::ranges::find(op.attributes, name, &AttributeSchema::name);
    if (schema == op.attributes.end()) return InvalidArgument("unknown attribute '", name, "'");
    ABSL_RETURN_IF_ERROR(Conform(*schema, value)).SetPrepend() << "attribute '" << name << "': ";
  }
  for (const AttributeSchema& schema : op.attributes) {
    given.try_emplace(schema.name, schema.default_value);
  }
  return given;
}

}  // namespace quern
