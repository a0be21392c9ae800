// Keys as text and as files.
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "base/descriptor.hpp"
#include "envelope/default_key.hpp"
#include "support/matchers.hpp"

namespace verbcast::test {
namespace {

using namespace std::string_literals;

class KeyFile : public testing::Test {
 public:
  void TearDown() override {
    unsetenv("VERBCAST_KEY_FILE");
    unlink(path.c_str());
  }
  void write(const std::string& text, mode_t mode = 0600) const {
    unlink(path.c_str());
    std::ofstream(path, std::ios::binary) << text;
    ASSERT_EQ(chmod(path.c_str(), mode), 0);
  }
  [[nodiscard]] auto is_refused(Status status, const char* cause) const {
    return testing::AllOf(
        fails_with(status, cause),
        testing::ThrowsMessage<Error>(testing::Not(testing::HasSubstr(digits.substr(8, 8)))));
  }

  std::string path = testing::TempDir() + "verbcast-key-" + std::to_string(getpid());
  std::string digits = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1eff";
};

TEST_F(KeyFile, AKeyIsItsBytesInHexadecimalAndEachNewOneDiffers) {
  const Key key = Key::parse(digits);
  EXPECT_EQ(key.bytes()[10], std::byte{10});
  EXPECT_EQ(key.bytes()[31], std::byte{255});
  EXPECT_EQ(key.to_string(), digits);
  EXPECT_NE(Key::generate().to_string(), Key::generate().to_string());
}

TEST_F(KeyFile, IsReadAsEditorsSaveIt) {
  for (const std::string& text :
       {digits, digits + "\n", digits + "\r\n\r\n", "\n \t" + digits + " \n",
        "\xef\xbb\xbf" + digits + "\r\n", digits.substr(0, 62) + "FF"}) {
    write(text);
    EXPECT_EQ(Key::load(path).to_string(), digits);
  }
}

TEST_F(KeyFile, MayBeAPipe) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const detail::Descriptor reading(ends[0]);
  ASSERT_EQ(::write(detail::Descriptor(ends[1]).get(), digits.data(), digits.size()), 64);
  EXPECT_EQ(Key::load("/dev/fd/" + std::to_string(ends[0])).to_string(), digits);
}

TEST_F(KeyFile, WhatIsNoKeyIsRefusedWithItsFaultAndNeverQuoted) {
  const auto load = [this] { Key::load(path); };
  for (const auto& [text, fault] : {std::pair{"\n"s, "empty"},
                                    {digits.substr(1), "63 digits"},
                                    {digits + "0", "65 digits"},
                                    {"0x" + digits, "character 2"},
                                    {digits + "\n" + digits, "more than one line"},
                                    {"\xff\xfe"
                                     "0\0"s,
                                     "UTF-16"},
                                    {digits + std::string(5000, ' '), "too long"}}) {
    write(text);
    EXPECT_THAT(load, is_refused(Status::invalid_argument, fault));
  }
  EXPECT_THAT([this] { Key::load(digits); }, is_refused(Status::invalid_argument, "in place of"));
  EXPECT_THAT([] { Key::load("/dev/zero"); }, fails_with(Status::invalid_argument, "too long"));
  EXPECT_THAT([] { Key::load("/"); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("directory")));
}

TEST_F(KeyFile, IsRefusedIfOthersCanReadOrWriteIt) {
  for (const mode_t mode : {0640U, 0604U, 0620U, 0602U}) {
    write(digits, mode);
    EXPECT_THAT([this] { Key::load(path); }, is_refused(Status::permission_denied, "chmod 600"));
  }
  write(digits, 0400);
  EXPECT_EQ(Key::load(path).to_string(), digits);
}

TEST_F(KeyFile, TheEnvironmentNamesOneForThoseWhoGiveNoKey) {
  const auto chosen = [](const std::optional<Key>& given) {
    const std::optional<Key> key = detail::key_or_default(given);
    return key ? key->to_string() : "none";
  };
  EXPECT_EQ(chosen({}), "none");
  setenv("VERBCAST_KEY_FILE", path.c_str(), 1);
  EXPECT_THAT([&] { chosen({}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("VERBCAST_KEY_FILE: cannot open")));
  const Key own = Key::generate();
  EXPECT_EQ(chosen(own), own.to_string());
  write(digits);
  EXPECT_EQ(chosen({}), digits);
}

}  // namespace
}  // namespace verbcast::test
