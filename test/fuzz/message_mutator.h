#pragma once

#include <map>
#include <random>
#include <string>
#include <vector>

#include "google/protobuf/message.h"

// libFuzzer's own mutation of bytes.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace quern::fuzz {

// Changes a few fields of any message. Changing its bytes would seldom leave one that parses.
class MessageMutator {
 public:
  void Mutate(google::protobuf::Message& message, unsigned seed);

 private:
  using Field = const google::protobuf::FieldDescriptor*;
  struct Place {
    google::protobuf::Message* message;
    Field field;
    // -1 unless the field is repeated.
    int index;
  };

  void Collect(google::protobuf::Message& message, std::vector<Place>& places);
  void Remember(Field field, std::string value);
  void Change(const Place& place);
  void Add(google::protobuf::Message& message, Field field);
  void Set(const Place& place);
  int64_t Integer();
  double Real();
  std::string Text(Field field, std::string current);
  size_t Below(size_t count) { return random_() % count; }

  std::minstd_rand random_;
  // Texts and serialized messages that each field has held, so that parts of inputs recombine.
  std::map<Field, std::vector<std::string>> seen_;
  // The short texts of the current input, by which its parts refer to each other.
  std::vector<std::string> names_;
};

}  // namespace quern::fuzz
