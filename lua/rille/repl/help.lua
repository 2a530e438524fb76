--- `help(x)`: what the annotations say of a function, module, object, class or hook.
local annotations = require("rille.repl.annotations")
local hooks = require("rille.hooks")
local json = require("rille.json")
local members = require("rille.repl.members")
local show = require("rille.repl.show")
local terminal = require("rille.terminal")
local two_columns = require("rille.options.help").entry

local HOME = require("rille.home") .. "/"

local function find(entries, is_wanted)
  for _, entry in ipairs(entries) do
    if is_wanted(entry) then
      return entry
    end
  end
end

local function key_of(holder, value)
  local found = nil
  for key, member in next, type(holder) == "table" and holder or {} do
    if rawequal(member, value) and type(key) == "string" and not (found and found < key) then
      found = key
    end
  end
  return found
end

--- The tables that are a class's functions, each with the class's name: the loaded modules, and
--- the metatables of the host's types.
local function holders()
  local list, registry = {}, debug.getregistry()
  for _, name in ipairs(json.keys(package.loaded)) do
    list[#list + 1] = { name, package.loaded[name] }
  end
  for _, name in ipairs(json.keys(registry)) do
    if type(name) == "string" and name:find("^rille%.") then
      list[#list + 1] = { name, registry[name].methods or registry[name].__index }
    end
  end
  return list
end

--- The declaration of a function that the host or other code made. Failing that, its name.
local function declaration_of(action)
  local name = nil
  for _, holder in ipairs(holders()) do
    local class, key = holder[1], key_of(holder[2], action)
    local entry = key and find(annotations.library(), function(each)
      return each.name == key and each.class == class
    end)
    if entry then
      return entry
    end
    name = name or key and (class == "_G" and key or class .. "." .. key)
  end
  return nil, name
end

local function definition_of(action)
  local info = debug.getinfo(action, "S")
  return info.source:find("^@") and find(annotations.read(info.source:sub(2)), function(entry)
    return entry.kind == "function" and entry.line == info.linedefined
  end) or nil
end

local function prose(entry)
  local lines = {}
  for _, comment in ipairs(entry.comments) do
    if comment:find("^@") then
      break
    end
    lines[#lines + 1] = comment
  end
  return table.concat(lines, " ")
end

local function is_public(entry)
  return not entry.name:find("^__") and not find(entry.comments, function(comment)
    return comment == "@private" or comment == "@package"
  end)
end

local function class_lines(class, lines)
  for _, entry in ipairs(annotations.library()) do
    local text = entry.class == class and is_public(entry) and prose(entry)
    if text and entry.kind == "field" then
      lines[#lines + 1] = two_columns(entry.name, entry.signature:match(": (.*)") .. " " .. text)
    elseif text and entry.kind == "function" then
      lines[#lines + 1] = two_columns(entry.signature, text:match("^.-%. ") or text)
    end
  end
  return lines
end

local function class_text(class)
  local entry = find(annotations.library(), function(each)
    return each.kind == "class" and each.name == class and prose(each) ~= ""
  end)
  local lines = class_lines(class, { class .. (entry and ": " .. prose(entry) or "") })
  return (entry or #lines > 1) and table.concat(lines, "\n") or nil
end

local function entry_text(entry)
  local lines = { entry.signature }
  for _, comment in ipairs(entry.comments) do
    lines[#lines + 1] = "  " .. comment:gsub("^@param ", "  "):gsub("^@return ", "  -> ")
  end
  -- The fields of an options table are most of what a caller needs to know.
  for class in table.concat(lines, "\n"):gmatch("rille%.[%w.]*Options") do
    class_lines(class, lines)
  end
  local alias = entry.kind == "field" and entry.signature:match(": (rille%.[%w.]+)")
  lines[#lines + 1] = alias and require("rille.fs").read(entry.path):match(
    "@alias (" .. alias:gsub("%.", "%%.") .. " [^\n]*)") or nil
  local path = entry.path:sub(1, #HOME) == HOME and entry.path:sub(#HOME + 1) or entry.path
  lines[#lines + 1] = ("(%s:%d)"):format(path, entry.line)
  return table.concat(lines, "\n")
end

local function function_text(action)
  local defined = definition_of(action)
  if defined and prose(defined) ~= "" then
    return entry_text(defined)
  end
  local declared, name = declaration_of(action)
  if declared or defined then
    return entry_text(declared or defined)
  elseif name and not name:find("^rille") then
    return name .. " is part of Lua: https://www.lua.org/manual/5.4/manual.html#pdf-" .. name
  end
  return (name or show.value(action)) .. " has no annotations"
end

--- An object's class: that of the first of its methods that has one.
local function class_of(value)
  local methods = members(value)
  for _, name in ipairs(json.keys(methods)) do
    local is_own = type(value) == "table" and rawget(value, name) ~= nil
    if type(methods[name]) == "function" and not is_own then
      local entry = definition_of(methods[name])
      entry = entry and entry.class and entry or declaration_of(methods[name])
      if entry then
        return entry.class
      end
    end
  end
end

local function table_text(value)
  local module = key_of(package.loaded, value)
  local text = module and class_text(module) or class_text(class_of(value) or "")
  if text then
    return text
  end
  local lines, all = { module or ("a " .. type(value)) }, members(value)
  for _, name in ipairs(json.keys(all)) do
    local entry = type(all[name]) == "function" and definition_of(all[name])
    lines[#lines + 1] = two_columns(entry and entry.signature or terminal.plain(name),
      entry and prose(entry) or show.brief(all[name]))
  end
  return table.concat(lines, "\n")
end

local function name_text(name)
  local names = hooks.names()
  if find(names, function(hook) return hook == name end) then
    return require("rille.options.listing").hooks(name)
  end
  return class_text(name) or ("there is no hook, module or class %s%s"):format(show.brief(name),
    require("rille.suggest")(name, names))
end

--- Describes a value, or the hook, module or class that a string names.
---@param value any
---@return string
return function(value)
  local describe = ({ ["function"] = function_text, table = table_text, userdata = table_text,
    string = name_text })[type(value)]
  return describe and describe(value) or ("%s is a %s value"):format(show.brief(value), type(value))
end
