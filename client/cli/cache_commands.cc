#include <algorithm>
#include <map>

#include "absl/status/status_macros.h"
#include "client/cli/commands.h"

namespace quern::cli {

absl::Status ListCache(const Session& session) {
  ABSL_ASSIGN_OR_RETURN(const v1::ListCacheResponse cache, session.client.ListCache());
  if (session.json) return PrintJson(cache);
  const std::map<std::string, std::string> environments(cache.environments().begin(),
                                                        cache.environments().end());
  std::map<std::string, std::string> devices;
  for (const auto& [device, environment] : environments) devices.emplace(environment, device);
  std::vector<Row> rows = {{"DEVICE", "FASTEST", ">TIME", ">TRIALS", "PROBLEM"}};
  for (const v1::AlgorithmRecord& record : cache.records()) {
    if (!devices.contains(record.environment())) continue;
    const v1::AlgorithmTrial* fastest = nullptr;
    for (const v1::AlgorithmTrial& trial : record.trials()) {
      if (trial.outcome() != v1::AlgorithmTrial::TIMED) continue;
      if (fastest == nullptr || trial.seconds() < fastest->seconds()) fastest = &trial;
    }
    rows.push_back({devices[record.environment()], fastest ? fastest->algorithm() : "(untimed)",
                    fastest ? FormatSeconds(fastest->seconds()) : "",
                    absl::StrCat(record.trials_size()), record.problem()});
  }
  const size_t usable = rows.size() - 1;
  PrintTable(std::move(rows));
  for (const auto& [device, environment] : environments) {
    const int64_t count =
        std::ranges::count(cache.records(), environment, &v1::AlgorithmRecord::environment);
    PrintLine(absl::StrCat(count, " records for ", device, ": ", environment));
  }
  if (const size_t others = cache.records_size() - usable; others > 0) {
    PrintLine(absl::StrCat(others, " more for other environments"));
  }
  return absl::OkStatus();
}

absl::Status ExportCache(const Session& session, const std::string& file) {
  ABSL_ASSIGN_OR_RETURN(const std::string content, session.client.ExportCache());
  return Deliver(session, file, content);
}

absl::Status ImportCache(const Session& session, const std::string& file) {
  ABSL_ASSIGN_OR_RETURN(std::string content, ReadFile(file));
  ABSL_ASSIGN_OR_RETURN(const v1::ImportCacheResponse imported,
                        session.client.ImportCache(std::move(content)));
  if (session.json) return PrintJson(imported);
  PrintLine(absl::StrCat("Imported ", imported.records(), " records, of which ",
                         imported.usable_records(),
                         " fit this daemon's devices, threads and plugins"));
  return absl::OkStatus();
}

absl::Status ClearCache(const Session& session) {
  ABSL_RETURN_IF_ERROR(session.client.ClearCache());
  PrintLine(session.json ? "{}" : "Cleared the algorithm cache");
  return absl::OkStatus();
}

}  // namespace quern::cli
