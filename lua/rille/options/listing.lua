local help = require("rille.options.help")
local home = require("rille.home")
local hooks = require("rille.hooks")
local plural = require("rille.plural")

--- Text that shows what is live: features, hooks and patches.
---@class rille.options.listing
local M = {}

local function short(source)
  return source:sub(1, #home + 1) == home .. "/" and source:sub(#home + 2) or source
end

--- A hook's patches from the outside in, then those that were overridden.
local function chain_lines(info)
  local lines = {}
  local function add(verb, patch)
    lines[#lines + 1] = ("%s by %s (%s)"):format(verb, patch.owner, short(patch.source))
  end
  for i = #info.wrappers, 1, -1 do
    add("wrapped", info.wrappers[i])
  end
  if info.replacement then
    add("replaced", info.replacement)
  end
  for _, patch in ipairs(info.overridden) do
    add("overridden: the replacement", patch)
  end
  return lines
end

--- An owner with more wrappers than this gets one line for them all; `rille hooks` has the rest.
local MOST_LISTED = 3

local function summary_entries(set, plan)
  local entries, wrapped = {}, {}
  for _, patch in ipairs(set.patches) do
    wrapped[#wrapped + 1] = patch.kind == "wrap" and patch or nil
  end
  for _, patch in ipairs(set.patches) do
    local is_overridden = patch.kind == "replace"
      and hooks.describe(patch.hook).replacement ~= patch
    local more = patch.kind == "wrap" and #wrapped > MOST_LISTED and #wrapped - 1
    if not more or patch == wrapped[1] then
      entries[#entries + 1] = ("  %s %ss %s%s (%s)%s%s"):format(set.owner, patch.kind, patch.hook,
        more and (" and %d more"):format(more) or "", short(patch.source),
        is_overridden and ", but is overridden" or "",
        (more or plan:calls(patch.hook)) and ""
        or (", which %s never calls"):format(plan.command.name))
    end
  end
  return entries
end

--- Every patch in force, by owner.
---@param plan rille.Plan
---@return string
function M.patch_summary(plan)
  local lines = { "patches:" }
  for _, set in ipairs(hooks.snapshot()) do
    local entries = summary_entries(set, plan)
    table.move(entries, 1, #entries, #lines + 1, lines)
  end
  return #lines > 1 and table.concat(lines, "\n") or "patches: none"
end

--- Every feature: on, or off and why.
---@param plan rille.Plan
---@return string
function M.features(plan)
  local lines = {}
  for _, feature in ipairs(plan.known) do
    local reason = plan.why_off[feature.name]
    lines[#lines + 1] = help.entry(feature.name, reason and "off: " .. reason or "on")
    lines[#lines + 1] = feature.summary and help.entry("", feature.summary)
    lines[#lines + 1] = help.entry("", ("%s, level %d%s"):format(short(feature.path), feature.level,
      feature.live == false and ", cannot change in mid-run" or ""))
  end
  return #lines > 0 and table.concat(lines, "\n") or "no features found"
end

--- The hooks with their documentation and patches, and, once called, their calls and time.
---@param part? string Only the hooks whose names hold this.
---@return string
function M.hooks(part)
  local lines, names = {}, hooks.names()
  for _, name in ipairs(names) do
    if name:find(part or "", 1, true) then
      local info = hooks.describe(name)
      lines[#lines + 1] = help.entry(name, info.doc)
      for _, line in ipairs(chain_lines(info)) do
        lines[#lines + 1] = help.entry("", line)
      end
      local usage = info.calls > 0 and ("; %s, %.3f s"):format(plural(info.calls, "call"),
        info.seconds) or ""
      lines[#lines + 1] = help.entry("", "default: " .. short(info.source) .. usage)
    end
  end
  if #lines == 0 then
    require("rille.errors").usage("no hook's name holds %s%s", part,
      require("rille.suggest")(part or "", names))
  end
  return table.concat(lines, "\n")
end

return M
