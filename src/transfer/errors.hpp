// How a transfer ends early.
#pragma once

#include <string>

#include "base/errors.hpp"

namespace verbcast::transfer {

/// A file cannot be read or written.
struct FileError : Error {
  FileError(const std::string& message, std::string told, Status status = Status::system)
      : Error(status, message), for_peer(std::move(told)) {}

  std::string for_peer;  ///< Without our paths, which are none of the other end's business.
};

/// The program's KeepGoing has said no.
struct Stopped : Error {
  Stopped() : Error(Status::closed, "the transfer was stopped") {}
};

/// The other end has sent what no verbcast would.
[[noreturn]] inline void fail_as_foreign() {
  throw Error(Status::unsupported,
              "the stream on this group is not a whole file from this version of 'verbcast put'");
}

}  // namespace verbcast::transfer
