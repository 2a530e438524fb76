local Folder = require("rille.storage.folder")
local terminal = require("rille.terminal")

--- What `--dry-run` prints: a recipe with every option, and in comments where they came from.
---@param command rille.Command
---@param remarks string[]
---@return string
return function(command, remarks)
  local given, lines = command.plan.given, {}
  local unsettled = command.spec.unsettled and command.spec.unsettled(given) or {}
  for line in Folder.config_text(command):gmatch("([^\n]*)\n") do
    local name = line:match("^([%w_]+): ")
    lines[#lines + 1] = unsettled[name] and ("# %s: %s"):format(name, unsettled[name])
      or given[name] and ("%s  # %s"):format(line, terminal.plain(given[name].where)) or line
  end
  lines[#lines + 1] = remarks[1] and ""
  for _, remark in ipairs(remarks) do
    lines[#lines + 1] = "# " .. terminal.plain(remark)
  end
  return table.concat(lines, "\n") .. "\n"
end
