local errors = require("rille.errors")
local host = require("rille.host.yaml")
local json = require("rille.json")
local plain_text = require("rille.plain_text")

--- Strict YAML for recipes. Only `true`, `false`, `null` and decimal numbers are special, so `no`
--- is text and `1e-6` a number. A repeated key is an error. Values are those of `rille.json`.
---@class rille.yaml
local M = {}

local MAX_BYTES, MAX_DEPTH = 1 << 22, 64
-- What a document may come to once its aliases are written out: its text, and this much a value.
local MAX_WEIGHT, VALUE_WEIGHT = 1 << 24, 64

---@class rille.YamlNode
---@field kind "scalar"|"list"|"map"
---@field line integer
---@field text string A scalar's.
---@field is_plain boolean A scalar that may stand for something other than text.
---@field items rille.YamlNode[] A list's.
---@field entries { key: string, line: integer, value: rille.YamlNode }[] A map's.
---@field package weight integer
---@field package height integer

---@type table<string, any>
local WORDS = { [""] = json.null, ["~"] = json.null }
for word, value in pairs({ ["true"] = true, ["false"] = false, null = json.null }) do
  WORDS[word], WORDS[word:upper()], WORDS[word:gsub("^.", string.upper)] = value, value, value
end

--- Reads a finite decimal number, with or without a point or an exponent.
---@param text string
---@return number?
function M.number(text)
  local number = not text:find("[^%d.eE+-]") and tonumber(text)
  return number and math.abs(number) < math.huge and number or nil
end

--- What unquoted text stands for: null, a boolean, a number, or else itself.
---@param text string
---@return any
function M.scalar(text)
  if WORDS[text] ~= nil then
    return WORDS[text]
  end
  return M.number(text) or text
end

local function refuse(reader, line, format, ...)
  errors.fail("%s:%d: %s", reader.name, line, format:format(...))
end

--- What libyaml's messages do not name, by what a line holds.
local CAUSES = {
  { "^ *\t", "is indented with a tab; use spaces" },
  { "\u{A0}", "has a no-break space; type a plain one" },
  { "^```", "is a fence of Markdown; remove it" },
  { '"%a:\\', "has a backslash in double quotes; use single ones" },
}

--- A fault often shows only on the line after its cause.
local function cause_near(text, number)
  local cause = ""
  for line, at in plain_text.lines(plain_text.normal(text)) do
    for _, known in ipairs((at == number or at == number - 1) and CAUSES or {}) do
      cause = line:find(known[1]) and ("; line %d %s"):format(at, known[2]) or cause
    end
  end
  return cause
end

local function next_event(reader)
  local event = reader.events()
  if event.kind == "problem" then
    local line = event.line or select(2, reader.text:sub(1, event.position - 1):gsub("\n", "")) + 1
    local context = event.context and (" %s from line %d"):format(event.context, event.context_line)
    refuse(reader, line, "not valid YAML: %s%s%s", event.text, context or "",
      cause_near(reader.text, line))
  end
  return event
end

--- Adds the entries that `<<` brings. The map's own keys win, then the earlier sources.
local function merge(reader, entries, lines, merged)
  for _, source in ipairs(merged.kind == "list" and merged.items or { merged }) do
    if source.kind ~= "map" then
      refuse(reader, merged.line, "<< takes a map or a list of maps")
    end
    for _, entry in ipairs(source.entries) do
      entries[#entries + 1] = not lines[entry.key] and entry or nil
      lines[entry.key] = entry.line
    end
  end
end

local function pair_up(reader, children)
  local entries, lines, merged = {}, {}, nil
  for i = 1, #children, 2 do
    local key, value = children[i], children[i + 1]
    if key.kind ~= "scalar" then
      refuse(reader, key.line, "a key must be text, not a %s", key.kind)
    elseif key.is_plain and key.text:find("^\u{A0}") then
      refuse(reader, key.line, "the line is indented with no-break spaces; use plain ones")
    elseif lines[key.text] then
      refuse(reader, key.line, "the key %s is already on line %d", key.text, lines[key.text])
    elseif key.text == "<<" and key.is_plain then
      merged = value
    else
      entries[#entries + 1] = { key = key.text, line = key.line, value = value }
    end
    lines[key.text] = key.line
  end
  if merged then
    merge(reader, entries, lines, merged)
  end
  return entries
end

--- Reads the node that begins with the event `node`, and turns that table into it.
local function read_node(reader, node, depth)
  local line = node.line
  if node.kind == "alias" then
    if reader.anchors[node.anchor] == nil then
      refuse(reader, line, "no anchor &%s above", node.anchor)
    end
    node = reader.anchors[node.anchor]
  elseif node.tag and not (node.kind == "scalar" and node.tag == "tag:yaml.org,2002:str") then
    refuse(reader, line, "the tag %s is not supported", node.tag)
  end
  if depth + (node.height or 1) > MAX_DEPTH then
    refuse(reader, line, "values nest deeper than %d levels", MAX_DEPTH)
  elseif node.weight then
    return node
  end
  node.weight, node.height = VALUE_WEIGHT + #(node.text or ""), 1
  node.is_plain = node.is_plain and not node.tag
  if node.kind ~= "scalar" then
    local children, event = {}, next_event(reader)
    while event.kind ~= "end" do
      local child = read_node(reader, event, depth + 1)
      children[#children + 1] = child
      node.weight, node.height = node.weight + child.weight, math.max(node.height, child.height + 1)
      if node.weight > MAX_WEIGHT then
        refuse(reader, event.line, "with its aliases written out, the file is too large")
      end
      event = next_event(reader)
    end
    node.items = node.kind == "list" and children or nil
    node.entries = node.kind == "map" and pair_up(reader, children) or nil
  end
  if node.anchor then
    reader.anchors[node.anchor] = node
  end
  return node
end

--- Parses one document into nodes, which know their lines and the text as it was typed.
---@param text string
---@param name string Begins the message of a failure.
---@return rille.YamlNode
function M.parse(text, name)
  local reader = { events = host.events(text), text = text, name = name, anchors = {} }
  next_event(reader)
  if next_event(reader).kind == "end" then
    return read_node(reader, { kind = "scalar", text = "", is_plain = true, line = 1 }, 0)
  end
  local root = read_node(reader, next_event(reader), 0)
  next_event(reader)
  while next_event(reader).kind == "start" do -- a closing "---" opens an empty document
    local extra = next_event(reader)
    if extra.text ~= "" then
      refuse(reader, extra.line, "a second document begins; the file may hold only one")
    end
    next_event(reader)
  end
  return root
end

--- Parses a file of up to 4 MiB into nodes.
---@param path string
---@return rille.YamlNode
function M.parse_file(path)
  return M.parse(plain_text.bytes(path, MAX_BYTES), path)
end

--- The value that a node stands for.
---@param node rille.YamlNode
---@return any
function M.value(node)
  if node.is_plain then
    return M.scalar(node.text)
  elseif node.kind == "scalar" then
    return node.text
  end
  local value = node.kind == "list" and json.array() or json.object()
  for i, item in ipairs(node.items or {}) do
    value[i] = M.value(item)
  end
  for _, entry in ipairs(node.entries or {}) do
    value[entry.key] = M.value(entry.value)
  end
  return value
end

--- The value in a file.
---@param path string
---@return any
function M.read(path)
  return M.value(M.parse_file(path))
end

-- Other readers take these for booleans.
local OLD_WORDS = { y = true, n = true, yes = true, no = true, on = true, off = true }

local function escape(character)
  local code = utf8.codepoint(character)
  local is_raw = code >= 0xa0 and code < 0xfeff and code ~= 0x2028 and code ~= 0x2029
  return (is_raw or code > 0xffff) and character or ("\\u%04x"):format(code)
end

--- Writes a value on one line, so that it reads back exactly, in other YAML readers too.
---@param value any Finite numbers and valid UTF-8 only.
---@return string
function M.encode(value)
  if type(value) == "string" then
    local is_plain = value:find("^[%a_/][%w_./-]*$") and WORDS[value] == nil
    return is_plain and not OLD_WORDS[value:lower()] and value
      or (json.encode(value):gsub("[\127\194-\244][\128-\191]*", escape))
  elseif type(value) ~= "table" or value == json.null then
    return (json.encode(value):gsub("^(-?%d+)e", "%1.0e"))
  end
  local is_list, parts = json.is_array(value), {}
  for i, key in ipairs(json.keys(value)) do
    parts[i] = (is_list and "" or M.encode(key) .. ": ") .. M.encode(value[key])
  end
  return (is_list and "[%s]" or "{%s}"):format(table.concat(parts, ", "))
end

return M
