#pragma once

#include <string_view>

namespace quern::cli {

// The page has no script, and its policy lets it load nothing.
inline constexpr std::string_view kReportHead = R"html(
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --faint: #8883; --quiet: #777f8b; --blue: #4c86d4; }
body { font: 14px/1.45 system-ui, sans-serif; max-width: 1080px; margin: 24px auto; padding: 0 16px;
       overflow-wrap: anywhere; }
h1 { margin: 0; }
h2 { margin: 22px 0 2px; font-size: 17px; }
h3 { margin: 14px 0 2px; font-size: 14px; }
p { margin: 2px 0 8px; color: var(--quiet); }
dl { display: flex; flex-wrap: wrap; gap: 8px 44px; margin: 12px 0; }
dt { color: var(--quiet); }
dd { margin: 0; font-size: 20px; font-weight: 600; }
svg text { font-size: 12px; fill: var(--quiet); }
svg path { stroke: var(--faint); }
svg rect { stroke: Canvas; stroke-width: 0.6; fill: var(--kind); }
svg rect:hover { opacity: 0.6; }
.activation { --kind: var(--blue); }
.in-place { --kind: #46b29d; }
.workspace { --kind: #eda53f; }
.key { margin-left: 14px; padding-left: 5px; border-left: 13px solid var(--kind); }
summary, .heading { display: grid; grid-template-columns: 3em 5fr 4fr 5fr 6.5em 4em 3fr; gap: 10px;
                    align-items: center; padding: 3px 0; border-bottom: 1px solid var(--faint); }
summary { cursor: pointer; }
summary:hover, details[open] summary { background: var(--faint); }
.heading, th { color: var(--quiet); font-weight: 400; text-align: left; }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap; }
.bar { height: 9px; min-width: 1px; background: var(--blue); border-radius: 2px; }
details > div { margin: 6px 0 12px 4em; font-size: 13px; }
table { border-collapse: collapse; width: 100%; overflow-wrap: normal; }
td, th { padding: 1px 18px 1px 6px; }
.chosen { font-weight: 600; background: #46b29d33; }
</style>
)html";

}  // namespace quern::cli
