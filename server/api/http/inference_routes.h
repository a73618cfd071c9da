// The routes that run a model.
#pragma once

#include "server/api/http/routes.h"

namespace quern::api {

struct ModelInPath {
  std::string name, version;
};

absl::StatusOr<HttpReply> ServeInfer(Core& core, const HttpRequest& request,
                                     const ModelInPath& model);
absl::StatusOr<HttpReply> ServeGenerate(Core& core, const HttpRequest& request,
                                        const ModelInPath& model);
// It returns with the first response. The request's caller must last as long as the reply.
absl::StatusOr<HttpReply> ServeGenerateStream(Core& core, const HttpRequest& request,
                                              const ModelInPath& model);

}  // namespace quern::api
