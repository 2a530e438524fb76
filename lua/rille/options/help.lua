local Schema = require("rille.options.schema")
local option_values = require("rille.options.values")

--- `--help`, from the options' declarations.
---@class rille.options.help
local M = {}

local WIDTH, TERM_WIDTH = 100, 30

--- Lays out a term, with its description beside it in lines that fit.
---@param term string
---@param description string
---@return string
function M.entry(term, description)
  local indent, lines = (" "):rep(TERM_WIDTH), {}
  local line = "  " .. term .. (" "):rep(TERM_WIDTH - #term - 2)
  for word in description:gmatch("%S+") do
    local is_full = #lines == 0 and #term + 2 >= TERM_WIDTH or #line + #word >= WIDTH
    if is_full and line ~= indent then
      lines[#lines + 1], line = line, indent
    end
    line = line .. " " .. word
  end
  lines[#lines + 1] = line:gsub(" +$", "")
  return table.concat(lines, "\n")
end

local function metavar(option)
  return option.metavar or option.positional and option.name:upper()
    or option.choices and "NAME" or option_values.types[option.type].metavar
end

--- How an option is typed: `--top-p X`, `--[no-]shuffle`.
---@param option rille.Option
---@return string
function M.term(option)
  local flag = Schema.flag(option.name)
  local short = option.short and ("-%s, "):format(option.short) or ""
  if option.positional then
    return metavar(option)
  elseif option.type == "boolean" then
    return short .. (option.default and "--[no-]" .. flag:sub(3) or flag)
  end
  return short .. flag .. " " .. metavar(option) .. (option.takes_many and "..." or "")
end

--- An option's help, with its choices and default.
---@param option rille.Option
---@return string
function M.description(option)
  local notes = {}
  notes[#notes + 1] = option.choices and table.concat(option.choices, ", ") or nil
  notes[#notes + 1] = option.required and "required" or nil
  notes[#notes + 1] = (option.type == "list" or option.type == "map") and "repeatable" or nil
  notes[#notes + 1] = option.can_be_off and "off: " .. Schema.flag("no_" .. option.name) or nil
  if option.default == 0 or option_values.is_on(option.default) then
    notes[#notes + 1] = "default " .. option_values.show(option.default)
      .. (option.type == "duration" and "s" or "")
  end
  return (option.help or "") .. (#notes > 0 and (" (%s)"):format(table.concat(notes, "; ")) or "")
end

--- A command's whole help.
---@param command string As typed after `rille`.
---@param summary string?
---@param schema rille.Schema
---@return string
function M.text(command, summary, schema)
  local lines = { "Usage: rille " .. command }
  for _, option in ipairs(schema.list) do
    if option.positional or option.required and not option.feature then
      lines[1] = lines[1] .. (option.required and " %s" or " [%s]"):format(M.term(option))
    end
  end
  lines[1] = lines[1] .. " [options]"
  lines[2] = summary and "\n" .. summary
  for _, group in ipairs(schema.groups) do
    if group[1] and not group[1].is_hidden then
      lines[#lines + 1] = "\n" .. group.title .. ":"
      for _, option in ipairs(group) do
        lines[#lines + 1] = M.entry(M.term(option), M.description(option))
      end
    end
  end
  return table.concat(lines, "\n") .. "\n"
end

return M
