local fs = require("rille.fs")
local home = require("rille.home")
local tables = require("rille.tables")

--- Reads the LuaCATS comments of source files.
---@class rille.repl.annotations
local M = {}

--- A function, field or class, with the comments that describe it.
---@class rille.repl.Entry
---@field kind "function"|"field"|"class"
---@field name string
---@field class? string The class that it belongs to.
---@field signature string
---@field comments string[] Without their dashes.
---@field path string
---@field line integer

local function add_field(entries, place, class, text)
  local name, rest = text:match("^@field%s+([%w_]+)%??%s+(.*)$")
  if name and not (name == "private" or name == "package") then
    local entry = { kind = "field", name = name, class = class, signature = name .. ": " .. rest,
      comments = {}, path = place.path, line = place.line }
    entries[#entries + 1] = entry
    return entry.comments
  end
  return {}
end

--- Every entry of a file, in order. A file that cannot be read has none.
---@param path string
---@return rille.repl.Entry[]
function M.read(path)
  local ok, source = pcall(fs.read, path)
  local entries, comments, classes, class, place = {}, {}, {}, nil, { path = path, line = 0 }
  local function add(kind, name, owner, signature)
    entries[#entries + 1] = { kind = kind, name = name, class = owner, signature = signature,
      comments = comments, path = path, line = place.line }
  end
  for line in (ok and source:gsub("^\xef\xbb\xbf", "") .. "\n" or ""):gmatch("(.-)\r?\n") do
    place.line = place.line + 1
    local text = line:match("^%s*%-%-%-? ?(.*)$")
    if text and text:find("^@class") then
      class = text:match("^@class%s+([%w_.]+)")
      add("class", class, class, class)
      comments = {}
    elseif text and text:find("^@field") then
      comments = add_field(entries, place, class, text)
    elseif text then
      comments[#comments + 1] = text
    else
      local variable = line:match("^local ([%w_]+) =")
      if variable and class then
        classes[variable] = class
      end
      local name, parameters = line:match("function%s*([%w_.:]*)(%(.*)$")
      if name then
        name = name ~= "" and name or line:match("([%w_.]+)%s*=%s*function") or "function"
        local holder, key = name:match("^(.*)[.:]([%w_]+)$")
        local shown = name:find(":") and name or key or name
        add("function", key or name, classes[holder],
          shown .. (parameters:match("^%b()") or parameters .. " ..."))
      end
      comments, class = {}, nil
    end
  end
  return entries
end

local function add_folder(entries, folder)
  for _, name in ipairs(fs.list(folder)) do
    local path = folder .. "/" .. name
    if fs.is_folder(path) then
      add_folder(entries, path)
    elseif name:find("%.lua$") then
      local found = M.read(path)
      tables.append(entries, found)
    end
  end
  return entries
end

local library

--- Every entry of the library, the declarations of the host's functions among them.
---@return rille.repl.Entry[]
function M.library()
  library = library or add_folder({}, home .. "/lua/rille")
  return library
end

return M
