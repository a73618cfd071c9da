#include "pictures/decoding.h"

#include <algorithm>
#include <array>
#include <csetjmp>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "pictures/orientation.h"
#include "png.h"
#include "turbojpeg.h"

namespace quern::pictures {
namespace {

constexpr std::string_view kJpegMagic = "\xFF\xD8\xFF", kPngMagic = "\x89PNG";

absl::Status Damaged(std::string_view format, std::string_view fault) {
  return absl::InvalidArgumentError(absl::StrCat("it is a damaged ", format, ": ", fault));
}

// libpng's simplified interface would apply gamma, and cannot give the metadata.
class PngReader {
 public:
  explicit PngReader(std::string_view content) : unread_(content) {}
  PngReader(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  absl::StatusOr<Pixels> Decode(SizeCheck check_size) {
    ABSL_RETURN_IF_ERROR(Attempt([&] { ReadHeader(); }));
    const int64_t height = png_get_image_height(png_, info_);
    const int64_t width = png_get_image_width(png_, info_);
    ABSL_RETURN_IF_ERROR(check_size(height, width));
    std::vector<uint8_t> pixels(height * width * 3);
    std::vector<png_bytep> rows(height);
    for (int64_t y = 0; y < height; ++y) rows[y] = &pixels[y * width * 3];
    ABSL_RETURN_IF_ERROR(Attempt([&] { png_read_image(png_, rows.data()); }));
    // Metadata may follow the pixels, which are whole even if the file's end is not.
    Attempt([&] { png_read_end(png_, info_); }).IgnoreError();
    return Upright({height, width, std::move(pixels)}, Metadata());
  }

 private:
  // libpng jumps out of a step that fails, so a step may hold nothing that has a destructor.
  absl::Status Attempt(absl::FunctionRef<void()> step) {
    if (setjmp(png_jmpbuf(png_)) != 0) return Damaged("PNG", error_);
    step();
    return absl::OkStatus();
  }

  static void Fail(png_structp png, const char* message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->error_ = message;
    png_longjmp(png, 1);
  }

  static void Supply(png_structp png, png_bytep buffer, size_t bytes) {
    std::string_view& unread = static_cast<PngReader*>(png_get_io_ptr(png))->unread_;
    if (bytes > unread.size()) png_error(png, "it is truncated");
    unread.remove_prefix(unread.copy(reinterpret_cast<char*>(buffer), bytes));
  }

  // Asks for three bytes a pixel, whatever is stored.
  void ReadHeader() {
    png_set_read_fn(png_, this, Supply);
    // libpng inflates and keeps every text chunk, by default up to 8 GB. It skips what exceeds
    // these.
    png_set_chunk_cache_max(png_, 32);
    png_set_chunk_malloc_max(png_, 1 << 20);
    png_read_info(png_, info_);
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
  }

  PictureMetadata Metadata() const {
    PictureMetadata metadata;
    png_textp texts = nullptr;
    const int count = png_get_text(png_, info_, &texts, nullptr);
    for (const png_text& text : std::span(texts, count)) {
      const std::string_view key = text.key;
      if (key == "XML:com.adobe.xmp") metadata.xmp = text.text;
      if (key != "Raw profile type exif") continue;
      // ImageMagick writes a name, a length and then lines of hexadecimal digits.
      const std::vector<std::string_view> words =
          absl::StrSplit(text.text, absl::ByAsciiWhitespace(), absl::SkipEmpty());
      if (words.size() <= 2 ||
          !absl::HexStringToBytes(absl::StrJoin(words.begin() + 2, words.end(), ""),
                                  &metadata.exif))
        metadata.exif.clear();
    }
    png_uint_32 bytes = 0;
    if (png_bytep exif = nullptr; png_get_eXIf_1(png_, info_, &bytes, &exif) != 0)
      metadata.exif.assign(exif, exif + bytes);
    return metadata;
  }

  std::string_view unread_;
  std::string error_;
  png_structp png_ =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, this, Fail, [](png_structp, const char*) {});
  png_infop info_ = png_create_info_struct(png_);
};

struct JpegOutline {
  PictureMetadata metadata;
  // Whether the marker that ends the pixels is there.
  bool is_whole = false;
};

// Walks the segments that come before the pixels.
JpegOutline OutlineJpeg(std::string_view rest) {
  constexpr uint8_t kFill = 0xFF, kMetadata = 0xE1, kStartOfPixels = 0xDA;
  JpegOutline outline;
  const auto byte = [&](size_t index) { return static_cast<uint8_t>(rest[index]); };
  for (rest.remove_prefix(2); rest.size() >= 4;) {
    if (byte(0) != kFill || byte(1) == kFill || byte(1) == 0) {
      rest.remove_prefix(1);
      continue;
    }
    if (byte(1) == kStartOfPixels) break;
    const size_t length = std::clamp<size_t>(byte(2) << 8 | byte(3), 2, rest.size() - 2);
    const std::string_view segment = byte(1) == kMetadata ? rest.substr(4, length - 2) : "";
    if (segment.starts_with("Exif") && outline.metadata.exif.empty())
      outline.metadata.exif = segment;
    if (segment.starts_with("http://ns.adobe.com/xap/")) outline.metadata.xmp = segment;
    rest.remove_prefix(2 + length);
  }
  outline.is_whole = absl::StrContains(rest, "\xFF\xD9");
  return outline;
}

// Some cameras and scanners write these oddities, which leave the pixels as they should be.
bool IsHarmless(tjhandle decoder) {
  const std::string_view message = tj3GetErrorStr(decoder);
  const auto is_about = [&](const char* oddity) { return absl::StrContains(message, oddity); };
  return tj3GetErrorCode(decoder) == TJERR_WARNING &&
         std::ranges::any_of(std::array{"extraneous bytes", "JFIF revision", "SOS parameters"},
                             is_about);
}

// As Photoshop does, files store how much of each ink is absent.
std::vector<uint8_t> RgbFromInks(const std::vector<uint8_t>& inks) {
  std::vector<uint8_t> values(inks.size() / 4 * 3);
  for (size_t i = 0; i < values.size(); ++i) {
    const uint8_t* pixel = &inks[i / 3 * 4];
    values[i] = (pixel[i % 3] * pixel[3] + 127) / 255;
  }
  return values;
}

absl::StatusOr<Pixels> DecodeJpeg(std::string_view content, SizeCheck check_size) {
  // Cameras write about ten scans, and each costs a pass over the whole picture.
  constexpr int kMostScans = 100;
  const std::unique_ptr<void, void (*)(tjhandle)> decoder(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  tj3Set(decoder.get(), TJPARAM_SCANLIMIT, kMostScans);
  const auto* bytes = reinterpret_cast<const unsigned char*>(content.data());
  const JpegOutline outline = OutlineJpeg(content);
  const auto check = [&](int result) {
    // The library reports only its first warning, which could hide that the file is cut short.
    if (result == 0 || (IsHarmless(decoder.get()) && outline.is_whole)) return absl::OkStatus();
    return Damaged("JPEG", outline.is_whole ? tj3GetErrorStr(decoder.get()) : "it is truncated");
  };
  ABSL_RETURN_IF_ERROR(check(tj3DecompressHeader(decoder.get(), bytes, content.size())));
  const int64_t height = tj3Get(decoder.get(), TJPARAM_JPEGHEIGHT);
  const int64_t width = tj3Get(decoder.get(), TJPARAM_JPEGWIDTH);
  if (height <= 0 || width <= 0) return Damaged("JPEG", "it has no pixels");
  ABSL_RETURN_IF_ERROR(check_size(height, width));
  const int space = tj3Get(decoder.get(), TJPARAM_COLORSPACE);
  const bool has_inks = space == TJCS_CMYK || space == TJCS_YCCK;
  std::vector<uint8_t> pixels(height * width * (has_inks ? 4 : 3));
  ABSL_RETURN_IF_ERROR(check(tj3Decompress8(decoder.get(), bytes, content.size(), pixels.data(), 0,
                                            has_inks ? TJPF_CMYK : TJPF_RGB)));
  return Upright({height, width, has_inks ? RgbFromInks(pixels) : std::move(pixels)},
                 outline.metadata);
}

}  // namespace

bool LooksLikePicture(std::string_view content) {
  return content.starts_with(kJpegMagic) || content.starts_with(kPngMagic);
}

absl::StatusOr<Pixels> Decode(std::string_view content, SizeCheck check_size) {
  return content.starts_with(kPngMagic) ? PngReader(content).Decode(check_size)
                                        : DecodeJpeg(content, check_size);
}

}  // namespace quern::pictures
