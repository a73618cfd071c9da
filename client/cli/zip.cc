#include "client/cli/zip.h"

#include <zlib.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <memory>

#include "absl/status/status_macros.h"
#include "client/cli/console.h"

namespace quern::cli {
namespace {

// The records' layouts are in section 4.3 of PKWARE's APPNOTE.TXT. Each size is of the fixed part.
struct ZipRecord {
  std::string_view signature;
  size_t bytes;
};
constexpr ZipRecord kLocalHeader{"PK\3\4", 30}, kDirectoryEntry{"PK\1\2", 46},
    kDirectoryEnd{"PK\5\6", 22}, kDirectoryEnd64{"PK\6\6", 56}, kLocator64{"PK\6\7", 20};

template <typename T>
T ZipField(std::string_view record, size_t offset) {
  T value;
  std::memcpy(&value, record.data() + offset, sizeof(T));
  return value;
}

absl::StatusOr<std::string_view> ZipRange(std::string_view content, uint64_t offset,
                                          uint64_t bytes) {
  if (offset > content.size() || bytes > content.size() - offset)
    return Mistake("it is damaged: a size or an offset leads past its end");
  return content.substr(offset, bytes);
}

absl::StatusOr<std::string_view> RecordAt(std::string_view content, uint64_t offset,
                                          const ZipRecord& kind) {
  ABSL_ASSIGN_OR_RETURN(const std::string_view record, ZipRange(content, offset, kind.bytes));
  if (!record.starts_with(kind.signature))
    return Mistake("it is damaged: expected a ZIP header at byte ", offset);
  return record;
}

struct ZipDirectory {
  uint64_t offset, bytes;
};

absl::StatusOr<ZipDirectory> FindZipDirectory(std::string_view content) {
  // A comment may follow the last record.
  const size_t at =
      content.size() < kDirectoryEnd.bytes
          ? std::string_view::npos
          : content.rfind(kDirectoryEnd.signature, content.size() - kDirectoryEnd.bytes);
  if (at == std::string_view::npos)
    return Mistake("it is truncated or damaged: it has no ZIP directory");
  if (at < kLocator64.bytes || !RecordAt(content, at - kLocator64.bytes, kLocator64).ok())
    return ZipDirectory{ZipField<uint32_t>(content, at + 16), ZipField<uint32_t>(content, at + 12)};
  ABSL_ASSIGN_OR_RETURN(
      const std::string_view end,
      RecordAt(content, ZipField<uint64_t>(content, at - kLocator64.bytes + 8), kDirectoryEnd64));
  return ZipDirectory{ZipField<uint64_t>(end, 48), ZipField<uint64_t>(end, 40)};
}

// A field of all ones stands for the next number in the entry's zip64 block.
absl::Status WidenZipFields(std::string_view extra, std::initializer_list<uint64_t*> fields) {
  constexpr uint16_t kZip64Block = 1;
  std::string_view numbers;
  while (extra.size() >= 4) {
    const std::string_view block = extra.substr(4, ZipField<uint16_t>(extra, 2));
    if (ZipField<uint16_t>(extra, 0) == kZip64Block) numbers = block;
    extra.remove_prefix(4 + block.size());
  }
  for (uint64_t* field : fields) {
    if (*field != UINT32_MAX) continue;
    if (numbers.size() < 8) return Mistake("it is damaged: a zip64 size is missing");
    *field = ZipField<uint64_t>(numbers, 0);
    numbers.remove_prefix(8);
  }
  return absl::OkStatus();
}

// Reads the directory's entry at `at`, and moves that on to the next.
absl::StatusOr<ZipMember> ReadZipEntry(std::string_view content, uint64_t& at) {
  ABSL_ASSIGN_OR_RETURN(const std::string_view entry, RecordAt(content, at, kDirectoryEntry));
  const size_t name_bytes = ZipField<uint16_t>(entry, 28),
               extra_bytes = ZipField<uint16_t>(entry, 30);
  ABSL_ASSIGN_OR_RETURN(const std::string_view rest,
                        ZipRange(content, at + entry.size(), name_bytes + extra_bytes));
  at += entry.size() + rest.size() + ZipField<uint16_t>(entry, 32);

  const auto method = ZipField<uint16_t>(entry, 10);
  ZipMember member{.name = rest.substr(0, name_bytes),
                   .deflated = method == Z_DEFLATED,
                   .bytes = ZipField<uint32_t>(entry, 24),
                   .checksum = ZipField<uint32_t>(entry, 16)};
  if ((ZipField<uint16_t>(entry, 8) & 1) != 0) return Mistake("'", member.name, "' is encrypted");
  if (method != 0 && !member.deflated) {
    return Mistake("expected '", member.name, "' to be stored or deflated, got ZIP method ",
                   method);
  }
  // The local header's own sizes are of no use, since a writer that cannot seek leaves them 0.
  uint64_t stored_bytes = ZipField<uint32_t>(entry, 20), offset = ZipField<uint32_t>(entry, 42);
  ABSL_RETURN_IF_ERROR(
      WidenZipFields(rest.substr(name_bytes), {&member.bytes, &stored_bytes, &offset}));
  ABSL_ASSIGN_OR_RETURN(const std::string_view local, RecordAt(content, offset, kLocalHeader));
  ABSL_ASSIGN_OR_RETURN(const std::string_view local_name,
                        ZipRange(content, offset + local.size(), ZipField<uint16_t>(local, 26)));
  // No checksum covers a name.
  if (local_name != member.name)
    return Mistake("it is damaged: the member at byte ", offset, " has two different names");
  offset += local.size() + local_name.size() + ZipField<uint16_t>(local, 28);
  ABSL_ASSIGN_OR_RETURN(member.stored, ZipRange(content, offset, stored_bytes));
  return member;
}

// Stops soon after the result passes `limit_bytes`.
absl::StatusOr<std::string> Inflate(std::string_view deflated, uint64_t limit_bytes) {
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) return absl::InternalError("zlib did not start");
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> ender(&stream, inflateEnd);
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(deflated.data()));
  std::string result, piece(1 << 16, 0);
  for (int status = Z_OK; status != Z_STREAM_END && result.size() <= limit_bytes;) {
    stream.avail_in = std::min<uint64_t>(deflated.size() - stream.total_in, UINT_MAX);
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END)
      return Mistake("it is damaged: ", stream.msg != nullptr ? stream.msg : "its data ends early");
    result.append(piece, 0, piece.size() - stream.avail_out);
  }
  return result;
}

}  // namespace

bool LooksLikeZip(std::string_view content) {
  return content.starts_with(kLocalHeader.signature) ||
         content.starts_with(kDirectoryEnd.signature);
}

absl::StatusOr<std::vector<ZipMember>> ListZip(std::string_view content) {
  ABSL_ASSIGN_OR_RETURN(const ZipDirectory directory, FindZipDirectory(content));
  ABSL_RETURN_IF_ERROR(ZipRange(content, directory.offset, directory.bytes).status());
  std::vector<ZipMember> members;
  for (uint64_t at = directory.offset; at < directory.offset + directory.bytes;) {
    ABSL_ASSIGN_OR_RETURN(members.emplace_back(), ReadZipEntry(content, at));
  }
  return members;
}

absl::StatusOr<std::string> Unzip(const ZipMember& member) {
  ABSL_ASSIGN_OR_RETURN(std::string content, member.deflated ? Inflate(member.stored, member.bytes)
                                                             : std::string(member.stored));
  if (content.size() != member.bytes) {
    return Mistake("it is damaged: it claims ", member.bytes, " bytes, and has ",
                   content.size() > member.bytes ? "more" : absl::StrCat(content.size()));
  }
  if (crc32_z(0, reinterpret_cast<const Bytef*>(content.data()), content.size()) != member.checksum)
    return Mistake("it is damaged: its checksum is wrong");
  return content;
}

}  // namespace quern::cli
