#pragma once

#include <string_view>

namespace linocut::report {

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --page: #f6f6f4; --card: #fff; --ink: #1c1e21; --soft: #62676f;
  --line: #e0e1e3; --pass: #17753a; --fail: #c1272d }
@media (prefers-color-scheme: dark) {
  :root { --page: #131518; --card: #1d2024; --ink: #e7e9ec; --soft: #9ba1aa; --line: #33373d;
    --pass: #5bcb85; --fail: #ff8078 } }
* { box-sizing: border-box; margin: 0 }
body { max-width: 1080px; margin: auto; padding: 40px 20px; background: var(--page);
  color: var(--ink); font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { font-size: 28px; line-height: 1.25 }
h2 { margin-top: 32px; font-size: 19px }
h3 { font-size: 15px }
dt, figcaption, small, thead, .legend span, header p { color: var(--soft); font-size: 13px }
dl { display: flex; flex-wrap: wrap; gap: 8px 32px; margin-top: 14px }
dd { font-weight: 600 }
.card { margin-top: 12px; padding: 16px; border: 1px solid var(--line); border-radius: 8px;
  background: var(--card) }
.heading { display: flex; flex-wrap: wrap; gap: 6px 24px; align-items: center;
  justify-content: space-between }
.pass { color: var(--pass) }
.fail { color: var(--fail) }
.verdict { padding: 4px 16px; border: 2px solid; border-radius: 20px; font-size: 17px }
.check { display: grid; grid-template-columns: 70px 160px 1fr; gap: 0 12px }
.check + .check { margin-top: 8px; padding-top: 8px; border-top: 1px solid var(--line) }
.prompt { max-height: 9em; overflow: auto; font-weight: 400; font-style: italic }
.images { display: grid; grid-template-columns: repeat(3, 1fr); gap: 10px; margin-top: 12px }
img { display: block; width: 100%; margin-bottom: 4px; border-radius: 4px }
.legend { display: flex; flex-wrap: wrap; gap: 2px 16px; padding: 0; list-style: none;
  font-size: 13px }
.legend i { display: inline-block; width: 10px; height: 10px; margin-right: 6px;
  border-radius: 2px }
.plot { padding: 18px 8px 8px 48px }
svg { display: block; overflow: visible }
text { fill: var(--soft); font-size: 12px }
line { stroke: var(--line) }
line, .strip { shape-rendering: crispEdges }
.hover { opacity: 0 }
g:hover .hover { opacity: 0.25 }
.table { overflow-x: auto }
table { width: 100%; border-collapse: collapse; overflow-wrap: normal;
  font-variant-numeric: tabular-nums }
th, td { padding: 7px 0 7px 12px; text-align: right; vertical-align: top }
td { white-space: nowrap }
th:first-child { padding-left: 0; text-align: left; font-weight: 400 }
tbody tr { border-top: 1px solid var(--line) }
small { display: block; white-space: normal }
@media (max-width: 600px) {
  body { padding: 20px 10px; font-size: 14px }
  h1 { font-size: 22px }
  .card { padding: 12px }
  .check { grid-template-columns: 60px 1fr }
  .check span { grid-column: 2 }
  .images { gap: 4px }
  table, thead, small { font-size: 12px }
  th, td { padding-left: 8px } }
)";

}  // namespace linocut::report
