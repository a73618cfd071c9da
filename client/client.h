#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/tensor.h"
#include "proto/inference.pb.h"
#include "proto/service.pb.h"

namespace quern::client {

// The model options of docs/tuning.md.
using Options = std::map<std::string, std::string>;
// Called during long work. Returning false cancels it.
using ProgressCallback = std::function<bool(const v1::Progress&)>;

// For a daemon that asks for them. Any may be empty.
struct Credentials {
  std::string token;
  // In PEM. The daemon's CA turns TLS on, and the other two are for mutual TLS.
  std::string ca, certificate, key;
};

// Where a request stands in a sequence, for a model that keeps a state for each.
struct SequenceStep {
  // 0 means none.
  uint64_t id = 0;
  bool starts = false, ends = false;
};

// A connection to one daemon. Thread-safe. Calls block, and return the daemon's own errors.
class Client {
 public:
  // `address` is "host:port" or "unix:path". It connects at the first call.
  explicit Client(const std::string& address, const Credentials& credentials = {});
  ~Client();
  Client(Client&&) noexcept;
  Client& operator=(Client&&) noexcept;

  // Whether all its models have loaded and it is not stopping. It needs no token.
  absl::StatusOr<bool> Ready() const;

  // Uploads a .onnx, .mge, .quern or .txtpb file, with any external data that it names, and returns
  // when the model is ready.
  absl::Status Load(const std::string& model, const std::filesystem::path& file,
                    const Options& options = {}, const ProgressCallback& progress = nullptr) const;
  absl::Status Unload(const std::string& model) const;
  absl::StatusOr<inference::RepositoryIndexResponse> List() const;
  // An empty version means the highest.
  absl::StatusOr<inference::ModelMetadataResponse> Metadata(const std::string& model,
                                                            const std::string& version = "") const;
  absl::StatusOr<v1::ListDevicesResponse> Devices() const;

  // Returns the `outputs` in the order given. With none, it returns all in the daemon's order.
  absl::StatusOr<std::vector<Tensor>> Infer(const std::string& model, std::vector<Tensor> inputs,
                                            const std::vector<std::string>& outputs = {},
                                            SequenceStep step = {}) const;

  absl::StatusOr<v1::Profile> Profile(const v1::ProfileModelRequest& request,
                                      const ProgressCallback& progress = nullptr) const;
  absl::StatusOr<v1::Profile> Profile(const v1::ProfileOperatorRequest& request,
                                      const ProgressCallback& progress = nullptr) const;

  absl::StatusOr<v1::PlanModelResponse> Plan(const v1::PlanModelRequest& request) const;
  // The content of a .quern file.
  absl::StatusOr<std::string> Export(const std::string& model) const;

  // Each version has its own state, and an empty one means the highest. With no names, the first
  // two take every variable.
  absl::StatusOr<v1::GetStateResponse> GetState(const std::string& model,
                                                const std::vector<std::string>& names = {},
                                                const std::string& version = "") const;
  absl::Status ResetState(const std::string& model, const std::vector<std::string>& names = {},
                          const std::string& version = "") const;
  // Changes all of them or none.
  absl::Status SetState(const std::string& model, const std::vector<v1::Constant>& variables,
                        const std::string& version = "") const;

  absl::StatusOr<v1::ListCacheResponse> ListCache() const;
  // The content of a file that ImportCache takes.
  absl::StatusOr<std::string> ExportCache() const;
  absl::StatusOr<v1::ImportCacheResponse> ImportCache(std::string file) const;
  absl::Status ClearCache() const;

 private:
  struct Connection;
  std::unique_ptr<const Connection> connection_;
};

}  // namespace quern::client
