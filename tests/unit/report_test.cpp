#include <gtest/gtest.h>

#include <cmath>

#include "evaluate/report/markup.h"
#include "linocut/error.h"
#include "linocut/verification.h"

namespace linocut {
namespace {

int count(const std::string& page, const std::string& text) {
  int found = 0;
  for (size_t at = 0; (at = page.find(text, at)) != std::string::npos; ++at) ++found;
  return found;
}

Verification with_text(const std::string& text) {
  const Image image{1, 1, {1, 2, 3}};
  Verification found{text, text, text, text};
  found.checks = {{text, text, true}};
  found.layers = {{text, text, text, 0.01}};
  found.paths = {{text}};
  found.images = {{text, image, image}};
  return found;
}

TEST(Report, TextStaysText) {
  const std::string plain = to_html(with_text("WORDS"));
  const std::string marked = to_html(with_text("</title><b x='1' y=\"2\">&lt;{}"));
  for (const char* special : {"<", ">", "'", "\""}) {
    EXPECT_EQ(count(marked, special), count(plain, special)) << special;
  }
  EXPECT_EQ(count(marked, "&#60;/title&#62;&#60;b x=&#39;1&#39; y=&#34;2&#34;&#62;&#38;lt;{}"),
            count(plain, "WORDS"));
}

TEST(Report, NeedsNothingOutside) {
  const std::string page = to_html(with_text("a"));
  for (const char* outside : {"<script", "href", "url(", "@import", "://"}) {
    EXPECT_EQ(count(page, outside), 0) << outside;
  }
  EXPECT_EQ(count(page, "src="), 3);
  EXPECT_EQ(count(page, "src=\"data:image/png;base64,iVBORw0KGgo"), 3);
}

TEST(Report, OneFailedCheckFailsTheVerdict) {
  Verification found = with_text("a");
  EXPECT_EQ(count(to_html(found), "verdict pass\">Passed<"), 1);
  found.checks.push_back({"velocity", "too far", false});
  EXPECT_EQ(count(to_html(found), "verdict fail\">Failed 1 of 2<"), 1);
}

TEST(Report, SetsTimesSideBySideOnlyBeyondTheirNoise) {
  const auto shares = [](double step_s, double spread_s) {
    Verification found;
    found.paths = {{.name = "dense", .load_s = 1, .step_s = 1, .step_spread_s = spread_s},
                   {.name = "ours", .load_s = 2, .step_s = step_s, .step_spread_s = spread_s}};
    return count(to_html(found), "% of dense");
  };
  EXPECT_EQ(shares(0.6, 0.05), 1);
  EXPECT_EQ(shares(0.95, 0.05), 0);
  EXPECT_EQ(shares(1.05, 0.05), 0);
  EXPECT_EQ(shares(0.6, 0), 0);
}

TEST(Report, LeavesOutWhatWasNotMeasured) {
  const std::string page = to_html({.layers = {{"transformer", "to_q", "fp8"}}});
  for (const char* absent : {"<img", "<table", "<line", "class=\"bar\"", "Velocity"}) {
    EXPECT_EQ(count(page, absent), 0) << absent;
  }
  EXPECT_EQ(count(page, "<title>to_q: fp8, not measured</title>"), 1);
}

TEST(Report, BarsAreToScale) {
  const std::string page = to_html({.layers = {{"transformer", "a", "int8", 0.01},
                                               {"text_encoder", "b", "int8", 0.0},
                                               {"transformer", "c", "fp8", 0.039},
                                               {"transformer", "d", "fp8", NAN}}});
  EXPECT_EQ(count(page, "<svg"), 2);
  // The axis ends at 4%, and is 180 high.
  EXPECT_EQ(count(page, R"(y="0" dy="4" text-anchor="end">4%<)"), 1);
  EXPECT_EQ(count(page, R"(y="135.0" height="45.0")"), 1);
  EXPECT_EQ(count(page, R"(y="4.5" height="175.5")"), 1);
  EXPECT_EQ(count(page, R"(y="0.0" height="180.0")"), 1);
  EXPECT_EQ(count(page, "Largest: not finite in d"), 1);
  EXPECT_EQ(count(page, "nan"), 0);
}

TEST(Report, FiguresAreSharesOfTheDensePath) {
  const std::string page = to_html({.paths = {{"checkpoint", 6'000'000'000, 0, 0, 0, 0.05, 0.001},
                                              {"dense", 12'000'000'000, 0, 0, 0, 2}}});
  EXPECT_EQ(count(page, "<td>6.00 GB<small>50% of dense</small>"), 1);
  EXPECT_EQ(count(page, "<td>50.0 ms<small>2% of dense</small>"), 1);
}

TEST(Report, AmplifiesTheDifference) {
  const Image dense{1, 1, {10, 20, 0}};
  const std::string page = to_html({.images = {{"", dense, {1, 1, {12, 19, 200}}}}});
  EXPECT_EQ(count(page, report::data_url({1, 1, {16, 8, 255}})), 1);
  EXPECT_THROW(to_html({.images = {{"", dense, {2, 1, {0, 0, 0, 0, 0, 0}}}}}), Error);
}

}  // namespace
}  // namespace linocut
