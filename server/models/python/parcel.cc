#include "server/models/python/parcel.h"

#include <sys/mman.h>
#include <sys/socket.h>

#include <cstring>

#include "google/protobuf/util/json_util.h"
#include "graph/ir/packed_strings.h"
#include "server/engine/system/text.h"

namespace quern {
namespace {

constexpr char kParcelName[] = "a Python model's message";

// What travels over the socket: where the JSON lies, and one descriptor.
struct Envelope {
  struct {
    int64_t begin = 0, end = 0;
  } json;
  iovec content{&json, sizeof(json)};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header{.msg_iov = &content,
                .msg_iovlen = 1,
                .msg_control = control,
                .msg_controllen = sizeof(control)};
};

}  // namespace

absl::StatusOr<File> NewSharedFile() {
  const int descriptor = memfd_create("quern", MFD_CLOEXEC);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, "cannot create shared memory");
  return File(descriptor, kParcelName);
}

void OutgoingParcel::AddTensor(std::string_view name, const TensorType& type, std::string_view data,
                               python::Tensor& entry) {
  entry.set_name(name);
  entry.set_datatype(ProtocolName(type.data_type));
  entry.mutable_shape()->Assign(type.shape.begin(), type.shape.end());
  entry.set_offset(bytes_);
  entry.set_bytes(std::ssize(data));
  bytes_ += std::ssize(parts_.emplace_back(data));
}

absl::Status OutgoingParcel::Send(const File& socket) const {
  ABSL_ASSIGN_OR_RETURN(const File file, NewSharedFile());
  return SendIn(file, socket);
}

absl::Status OutgoingParcel::SendIn(const File& file, const File& socket) const {
  std::string json;
  ABSL_RETURN_IF_ERROR(google::protobuf::util::MessageToJsonString(
      message, &json, {.preserve_proto_field_names = true}));
  Envelope envelope;
  for (const std::string_view part : parts_) {
    ABSL_RETURN_IF_ERROR(file.Write(envelope.json.begin, part));
    envelope.json.begin += std::ssize(part);
  }
  ABSL_RETURN_IF_ERROR(file.Write(envelope.json.begin, json));
  envelope.json.end = envelope.json.begin + std::ssize(json);
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  const int descriptor = file.descriptor();
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof(descriptor));
  if (TEMP_FAILURE_RETRY(sendmsg(socket.descriptor(), &envelope.header, MSG_NOSIGNAL)) >= 0)
    return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot reach the worker");
}

absl::StatusOr<IncomingParcel> IncomingParcel::Receive(const File& socket) {
  Envelope envelope;
  if (TEMP_FAILURE_RETRY(recvmsg(socket.descriptor(), &envelope.header, MSG_CMSG_CLOEXEC)) <= 0)
    return absl::UnavailableError("it has closed its socket");
  const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS)
    return absl::InternalError("its message has no file");
  int descriptor = -1;
  std::memcpy(&descriptor, CMSG_DATA(rights), sizeof(descriptor));
  IncomingParcel parcel{File(descriptor, kParcelName)};
  ABSL_ASSIGN_OR_RETURN(const int64_t bytes, parcel.file.Size());
  const auto [begin, end] = envelope.json;
  if (begin < 0 || end < begin || end > bytes) return absl::InternalError("its message is garbled");
  ABSL_ASSIGN_OR_RETURN(const std::string json, parcel.file.Read(begin, end - begin));
  ABSL_RETURN_IF_ERROR(google::protobuf::util::JsonStringToMessage(json, &parcel.message));
  return parcel;
}

absl::StatusOr<Output> IncomingParcel::ReadTensor(const python::Tensor& entry,
                                                  MemoryBudget& memory) const {
  Output tensor{{.shape = {entry.shape().begin(), entry.shape().end()}}};
  ABSL_ASSIGN_OR_RETURN(tensor.type.data_type, ParseProtocolName(entry.datatype()));
  ABSL_RETURN_IF_ERROR(CheckShape(tensor.type.shape));
  ABSL_RETURN_IF_ERROR(tensor.Allocate(entry.bytes(), memory, entry.name()));
  ABSL_RETURN_IF_ERROR(file.Read(entry.offset(), std::as_writable_bytes(std::span(tensor.data))));
  ABSL_RETURN_IF_ERROR(CheckPacked(tensor.type, tensor.data));
  return tensor;
}

void SetStatus(const absl::Status& status, python::Response& response) {
  response.set_code(status.raw_code());
  response.set_error(AsUtf8(status.message()));
}

absl::Status StatusOf(const python::Response& response) {
  return {static_cast<absl::StatusCode>(response.code()), response.error()};
}

}  // namespace quern
