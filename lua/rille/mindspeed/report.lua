local Schema = require("rille.options.schema")
local option_values = require("rille.options.values")
local yaml = require("rille.yaml")

--- Tells what became of each key of a config.
---@class rille.mindspeed.report
local M = {}

local WIDTH = 98

local function name_of(entry)
  return ("%s.%s"):format(entry.section, entry.key)
end

---@param t rille.mindspeed.Translation
local function outcome(t, fate, values)
  local parts = { fate.remark }
  for i, name in ipairs(fate.options or {}) do
    local value = values[name]
    if value == nil and (t.schema.by_name[name] or {}).type == "boolean" then
      value = false
    end
    parts[i] = ("-> %s: %s%s"):format(name, option_values.show(value),
      t.flagged[name] and (", as %s says"):format(Schema.flag(name)) or "")
  end
  return table.concat(parts, " ")
end

--- The keys that do not apply, under their reasons.
---@param t rille.mindspeed.Translation
---@return string[] lines
function M.unused(t)
  local reasons, entries_of = {}, {}
  for _, entry in ipairs(t.config.entries) do
    local reason = t:fate(entry).reason
    if reason then
      reasons[#reasons + 1] = not entries_of[reason] and reason or nil
      entries_of[reason] = entries_of[reason] or {}
      table.insert(entries_of[reason], entry)
    end
  end
  local lines = { reasons[1] and "Keys that do not apply here:" }
  for _, reason in ipairs(reasons) do
    lines[#lines + 1] = "  " .. reason
    local section
    for _, entry in ipairs(entries_of[reason]) do
      if entry.section ~= section then
        section, lines[#lines + 1] = entry.section, ("    %s:"):format(entry.section)
      elseif #lines[#lines] + #entry.key >= WIDTH then
        lines[#lines + 1] = "     "
      end
      lines[#lines] = lines[#lines] .. " " .. entry.key
    end
  end
  return lines
end

--- The keys that carry over, and then the defaults of MindSpeed-RL that do.
---@param t rille.mindspeed.Translation
---@param values table<string, any> The options as they came out.
---@return string[] lines
function M.used(t, values)
  local lines = { ("Keys of %s that carry over:"):format(t.config.path) }
  for _, entry in ipairs(t.config.entries) do
    local fate = t:fate(entry)
    lines[#lines + 1] = not fate.reason and ("  %s: %s %s"):format(name_of(entry),
      option_values.show(yaml.value(entry.node)), outcome(t, fate, values)) or nil
  end
  lines[#lines + 1] = "Keys that it leaves out, for which MindSpeed-RL's defaults hold:"
  for _, entry in ipairs(t.defaults) do
    local fate = t.fates[entry]
    lines[#lines + 1] = fate and fate.options and ("  %s: %s %s"):format(name_of(entry),
      option_values.show(yaml.value(entry.node)), outcome(t, fate, values)) or nil
  end
  return lines
end

return M
