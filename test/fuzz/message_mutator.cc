#include "test/fuzz/message_mutator.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "utf8_validity.h"

namespace quern::fuzz {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

void MessageMutator::Mutate(Message& message, unsigned seed) {
  random_.seed(seed);
  for (size_t changes = 1 + Below(2); changes > 0; --changes) {
    std::vector<Place> places;
    names_.clear();
    Collect(message, places);
    if (!places.empty() && Below(8) != 0) {
      Change(places[Below(places.size())]);
      continue;
    }
    Message& owner = places.empty() ? message : *places[Below(places.size())].message;
    const google::protobuf::Descriptor& type = *owner.GetDescriptor();
    Add(owner, type.field(static_cast<int>(Below(type.field_count()))));
  }
}

void MessageMutator::Collect(Message& message, std::vector<Place>& places) {
  // A tensor's elements would crowd out all else.
  constexpr int kMaxScalars = 8;
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<Field> fields;
  reflection.ListFields(message, &fields);
  for (const Field field : fields) {
    const bool repeated = field->is_repeated();
    const bool nested = field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE;
    const int count = repeated ? reflection.FieldSize(message, field) : 1;
    for (int i = 0; i < (nested ? count : std::min(count, kMaxScalars)); ++i) {
      places.push_back({&message, field, repeated ? i : -1});
      if (nested) {
        Message& part = repeated ? *reflection.MutableRepeatedMessage(&message, field, i)
                                 : *reflection.MutableMessage(&message, field);
        if (Below(8) == 0) Remember(field, part.SerializeAsString());
        Collect(part, places);
      } else if (field->type() == FieldDescriptor::TYPE_STRING) {
        Remember(field,
                 names_.emplace_back(repeated ? reflection.GetRepeatedString(message, field, i)
                                              : reflection.GetString(message, field)));
      }
    }
  }
}

void MessageMutator::Remember(Field field, std::string value) {
  constexpr size_t kMaxValues = 512, kMaxBytes = 1024;
  std::vector<std::string>& values = seen_[field];
  if (value.size() > kMaxBytes || std::ranges::count(values, value) != 0) return;
  (values.size() < kMaxValues ? values.emplace_back() : values[Below(kMaxValues)]) =
      std::move(value);
}

void MessageMutator::Change(const Place& place) {
  const auto& [message, field, index] = place;
  const google::protobuf::Reflection& reflection = *message->GetReflection();
  const size_t way = Below(10);
  if (way > 2) return Set(place);
  if (index < 0) return reflection.ClearField(message, field);
  if (way == 0) return Add(*message, field);
  reflection.SwapElements(message, field, index, reflection.FieldSize(*message, field) - 1);
  if (way == 1) reflection.RemoveLast(message, field);
}

void MessageMutator::Add(Message& message, Field field) {
  Set({&message, field,
       field->is_repeated() ? message.GetReflection()->FieldSize(message, field) : -1});
}

// An index just past the end appends.
void MessageMutator::Set(const Place& place) {
  const auto& [message, field, index] = place;
  const google::protobuf::Reflection& reflection = *message->GetReflection();
  const bool appends = index >= 0 && index == reflection.FieldSize(*message, field);
#define QUERN_SET(Type, value)                                   \
  return index < 0 ? reflection.Set##Type(message, field, value) \
         : appends ? reflection.Add##Type(message, field, value) \
                   : reflection.SetRepeated##Type(message, field, index, value)
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      QUERN_SET(Int32, static_cast<int32_t>(Integer()));
    case FieldDescriptor::CPPTYPE_INT64:
      QUERN_SET(Int64, Integer());
    case FieldDescriptor::CPPTYPE_UINT32:
      QUERN_SET(UInt32, static_cast<uint32_t>(Integer()));
    case FieldDescriptor::CPPTYPE_UINT64:
      QUERN_SET(UInt64, Integer());
    case FieldDescriptor::CPPTYPE_DOUBLE:
      QUERN_SET(Double, Real());
    case FieldDescriptor::CPPTYPE_FLOAT:
      QUERN_SET(Float, static_cast<float>(Real()));
    case FieldDescriptor::CPPTYPE_BOOL:
      QUERN_SET(Bool, Below(2) == 0);
    case FieldDescriptor::CPPTYPE_ENUM:
      QUERN_SET(EnumValue, static_cast<int>(Below(18)));
    case FieldDescriptor::CPPTYPE_STRING: {
      const std::string current = index < 0 ? reflection.GetString(*message, field)
                                  : appends ? ""
                                            : reflection.GetRepeatedString(*message, field, index);
      QUERN_SET(String, Text(field, current));
    }
    case FieldDescriptor::CPPTYPE_MESSAGE: {
      Message& part = index < 0 ? *reflection.MutableMessage(message, field)
                      : appends ? *reflection.AddMessage(message, field)
                                : *reflection.MutableRepeatedMessage(message, field, index);
      const std::vector<std::string>& others = seen_[field];
      if (!others.empty() && !part.ParseFromString(others[Below(others.size())])) part.Clear();
    }
  }
#undef QUERN_SET
}

int64_t MessageMutator::Integer() {
  if (Below(4) != 0) return static_cast<int64_t>(Below(Below(3) == 0 ? 70 : 9)) - 2;
  // Around the powers of two, where sums and products overflow.
  constexpr int kPowers[] = {7, 8, 15, 16, 20, 30, 31, 31, 32, 62, 63, 63};
  const uint64_t edge = (uint64_t{1} << kPowers[Below(std::size(kPowers))]) + Below(3) - 1;
  return static_cast<int64_t>(Below(3) == 0 ? 0 - edge : edge);
}

double MessageMutator::Real() {
  constexpr double kOdd[] = {0, -0.0, 0.5, 1e-45, 1e-30, 1e30, HUGE_VAL, -HUGE_VAL, NAN};
  return Below(2) == 0 ? kOdd[Below(std::size(kOdd))] : static_cast<double>(Integer());
}

std::string MessageMutator::Text(Field field, std::string current) {
  const bool binary = field->type() == FieldDescriptor::TYPE_BYTES;
  const auto overwrite = [&](auto element) {
    std::memcpy(&current[Below(current.size() / sizeof(element)) * sizeof(element)], &element,
                sizeof(element));
    return current;
  };
  const size_t way = Below(8);
  if (binary && way < 4 && current.size() >= 8) return overwrite(Integer());
  if (binary && way < 7 && current.size() >= 4) return overwrite(static_cast<float>(Real()));
  const std::vector<std::string>& others = way < 3 ? names_ : seen_[field];
  if (way < 7 && !others.empty()) return others[Below(others.size())];
  const size_t size = current.size();
  current.resize(size + 16);
  current.resize(
      LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(current.data()), size, current.size()));
  if (!binary) current.resize(utf8_range::SpanStructurallyValid(current));
  return current;
}

}  // namespace quern::fuzz
