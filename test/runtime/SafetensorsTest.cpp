#include "runtime/format/BFloat16.h"
#include "test/runtime/TestFiles.h"

#include <cmath>

using namespace kerf::format;
using namespace kerf::test;

namespace {

using Safetensors = FolderTest;

TEST_F(Safetensors, EveryTypeComesBackAlignedAndConverted) {
  std::vector<float> f32 = {1, -2};
  std::vector<double> f64 = {1, -2};
  std::vector<uint16_t> f16 = {0x3c00, 0xc000}, bf16 = {0x3f80, 0xc000};
  std::vector<int64_t> i64 = {1, -2};
  std::vector<int32_t> i32 = {1, -2};
  std::vector<int16_t> i16 = {1, -2};
  std::vector<int8_t> i8 = {1, -2};
  std::vector<uint8_t> u8 = {1, 254, 0}, bools = {1, 0};
  writeSafetensors(at("t"),
                   {{"a", view("U8", {3}, u8)},
                    {"b", view("BOOL", {2}, bools)},
                    {"f32", view("F32", {2}, f32)},
                    {"f64", view("F64", {2}, f64)},
                    {"f16", view("F16", {2}, f16)},
                    {"bf16", view("BF16", {2}, bf16)},
                    {"i64", view("I64", {2}, i64)},
                    {"i32", view("I32", {2}, i32)},
                    {"i16", view("I16", {2}, i16)},
                    {"i8", view("I8", {1, 2}, i8)},
                    {"empty", {"F32", {0, 3}, {}}}},
                   {{"key", "value"}});

  SafetensorsFile file = readSafetensors(at("t"));
  EXPECT_EQ(file.metadata, (Metadata{{"key", "value"}}));
  for (const char *name :
       {"f32", "f64", "f16", "bf16", "i64", "i32", "i16", "i8"}) {
    const TensorView &tensor = file.tensors.at(name);
    EXPECT_EQ(toFloats(tensor), f32) << name;
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.bytes.data()) %
                  (tensor.bytes.size() / 2),
              0U);
  }
  EXPECT_EQ(toFloats(file.tensors.at("a")), (std::vector<float>{1, 254, 0}));
  EXPECT_EQ(toFloats(file.tensors.at("b")), (std::vector<float>{1, 0}));
  EXPECT_EQ(file.tensors.at("empty").shape, (Shape{0, 3}));
  EXPECT_EQ(file.find("absent"), nullptr);
}

TEST_F(Safetensors, HalvesKeepTheirExtremes) {
  std::vector<uint16_t> bits = {0x0001, 0x03ff, 0x0400, 0x7bff, 0xfc00, 0x7e00};
  std::vector<float> values = toFloats(view("F16", {6}, bits));
  EXPECT_TRUE(std::isnan(values.back()));
  values.pop_back();
  EXPECT_EQ(values, (std::vector<float>{0x1p-24F, 0x3ffp-24F, 0x1p-14F, 65504,
                                        -INFINITY}));
}

TEST_F(Safetensors, BFloat16RoundsTiesToEvenAndKeepsNan) {
  EXPECT_EQ(toBFloat16(1 + 0x1p-8F), 0x3f80);
  EXPECT_EQ(toBFloat16(1 + 0x3p-8F), 0x3f82);
  EXPECT_EQ(toBFloat16(1 + 0x1.01p-8F), 0x3f81);
  EXPECT_TRUE(
      std::isnan(fromBFloat16(toBFloat16(std::bit_cast<float>(0x7f800001)))));
}

TEST_F(Safetensors, MalformedHeadersAreRefused) {
  auto refusesHeader = [&](const std::string &header, const std::string &part) {
    uint64_t length = header.size();
    std::ofstream(at("t")).write(reinterpret_cast<char *>(&length), 8)
        << header << "12345678";
    return refuses([&] { toFloats(readSafetensors(at("t")).tensors.at("x")); },
                   part);
  };
  auto entry = [](const std::string &dtype, const std::string &shape,
                  const std::string &offsets, const std::string &more = "") {
    return R"({"x":{"dtype":")" + dtype + R"(","shape":)" + shape +
           R"(,"data_offsets":)" + offsets + "}" + more + "}";
  };
  EXPECT_TRUE(refusesHeader("[]", "does not start with"));
  EXPECT_TRUE(refusesHeader("{\"x\":", "not valid JSON"));
  EXPECT_TRUE(refusesHeader(R"({"x":3})", "has no dtype"));
  EXPECT_TRUE(refusesHeader(R"({"__metadata__":{"a":1}})", "to strings"));
  EXPECT_TRUE(refusesHeader(entry("F32", "[-1]", "[0,8]"), "list of sizes"));
  EXPECT_TRUE(refusesHeader(entry("F32", "[2]", "[8,0]"), "[begin, end]"));
  EXPECT_TRUE(refusesHeader(entry("F32", "[3]", "[0,12]"), "cut short"));
  EXPECT_TRUE(refusesHeader(entry("F32", "[3]", "[0,8]"), "F32 [3] takes 12"));
  EXPECT_TRUE(refusesHeader(entry("F32", "[4611686018427387906]", "[0,8]"),
                            "impossible shape"));
  EXPECT_TRUE(refusesHeader(entry("F4", "[0,4294967296,4294967296]", "[0,0]"),
                            "impossible shape"));
  EXPECT_TRUE(refusesHeader("{\"x\":" + std::string(100'000, '['), "nested"));
  EXPECT_TRUE(refusesHeader(entry("F8_E4M3", "[8]", "[0,8]"), "F8_E4M3"));
  EXPECT_TRUE(refusesHeader(
      entry("F32", "[2]", "[0,8]",
            R"(,"y":{"dtype":"F32","shape":[1],"data_offsets":[4,8]})"),
      "overlap"));
}

TEST_F(Safetensors, EveryTruncationIsRefused) {
  std::vector<float> values = {1, 2, 3};
  writeSafetensors(at("t"), {{"x", view("F32", {3}, values)}});
  for (auto bytes = std::filesystem::file_size(at("t")); bytes-- > 0;) {
    std::filesystem::resize_file(at("t"), bytes);
    EXPECT_TRUE(refuses([&] { readSafetensors(at("t")); }, at("t")));
  }
}

TEST_F(Safetensors, WhatIsNoSuchFileIsNamed) {
  std::ofstream(at("lfs")) << "version https://git-lfs.github.com/spec/v1\n";
  EXPECT_TRUE(refuses([&] { readSafetensors(at("lfs")); }, "Git LFS"));
  EXPECT_TRUE(refuses([&] { readSafetensors(at("none")); }, "No such file"));
  EXPECT_TRUE(refuses([&] { readSafetensors(folder); }, "is a folder"));
  EXPECT_TRUE(refuses([&] { writeSafetensors(folder, {}); }, "is a folder"));
  EXPECT_TRUE(
      refuses([&] { writeSafetensors(at("none/t"), {}); }, "cannot write"));
}

TEST_F(Safetensors, AReaderKeepsTheFileThatWasReplaced) {
  std::vector<float> before = {1}, after = {2};
  writeSafetensors(at("t"), {{"x", view("F32", {}, before)}});
  SafetensorsFile old = readSafetensors(at("t"));
  writeSafetensors(at("t"), {{"x", view("F32", {}, after)}});
  EXPECT_EQ(toFloats(old.tensors.at("x")), before);
  EXPECT_EQ(readTensor(at("t"), "x"), after);
}

} // namespace
