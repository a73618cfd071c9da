// The messages of proto/python_worker.proto, each in a file of shared memory. The daemon reads and
// writes such a file and never maps it, so nothing that a worker does to it can upset the daemon.
#pragma once

#include "proto/python_worker.pb.h"
#include "server/engine/system/files.h"
#include "server/models/servable/request.h"

namespace quern {

absl::StatusOr<File> NewSharedFile();

class OutgoingParcel {
 public:
  // The data is borrowed until the parcel has been sent.
  void AddTensor(std::string_view name, const TensorType& type, std::string_view data,
                 python::Tensor& entry);
  // Any thread may send on a socket at any time.
  absl::Status Send(const File& socket) const;
  // For a file whose last message has been read.
  absl::Status SendIn(const File& file, const File& socket) const;
  int64_t tensor_bytes() const { return bytes_; }

  python::ToWorker message;

 private:
  std::vector<std::string_view> parts_;
  int64_t bytes_ = 0;
};

struct IncomingParcel {
  // UNAVAILABLE once the other end has closed.
  static absl::StatusOr<IncomingParcel> Receive(const File& socket);

  absl::StatusOr<Output> ReadTensor(const python::Tensor& entry, MemoryBudget& memory) const;

  File file;
  python::FromWorker message;
};

void SetStatus(const absl::Status& status, python::Response& response);
absl::Status StatusOf(const python::Response& response);

}  // namespace quern
