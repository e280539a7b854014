#pragma once

#include <map>
#include <string>

#include "core/file.h"

namespace linocut {

struct ZipEntry {
  int64_t offset = 0;  // of its bytes in the file
  int64_t size = 0;
  uint32_t crc = 0;
};

// Where each entry of a ZIP or ZIP64 archive lies, which no ZIP library tells. As torch.save writes
// them, none may be compressed. Checksums are left to the caller.
std::map<std::string, ZipEntry> list_zip(const File& file);

}  // namespace linocut
