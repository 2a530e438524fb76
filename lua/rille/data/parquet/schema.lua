local errors = require("rille.errors")
local json = require("rille.json")
local types = require("rille.data.parquet.types")
local unless = require("rille.data.parquet.damage").unless

--- The tree of a file's columns, and how a row is put together from its leaves (the Dremel paper's
--- repetition and definition levels).
---@class rille.data.parquet.schema
local M = {}

---@class rille.data.parquet.Node
---@field name string
---@field is_repeated boolean
---@field repetition integer How many nodes from the root to this one are repeated.
---@field definition integer How many of them are repeated or optional.
---@field depth integer
---@field first integer Its leaves, by their numbers.
---@field last integer
---@field form "leaf"|"struct"|"wrapper"|"tuple"|"map" A wrapper stands for its only child.
---@field type rille.data.parquet.Type A leaf's.
---@field [integer] rille.data.parquet.Node

local MAX_DEPTH, REQUIRED, REPEATED = 100, 0, 2
local MISMATCH = "its columns do not agree with each other"

--- Sees through the groups in which lists and maps are written.
local function form_of(node, logical)
  local inner = #node == 1 and node[1].is_repeated and node[1]
  if inner and logical.map and #inner == 2 then
    inner.form = "tuple"
    return inner[1].has_text and "map" or "wrapper"
  elseif inner and logical.list then
    -- In older files, the repeated node is itself the element.
    local is_element = #inner ~= 1 or inner[1].is_repeated or inner.name == "array"
      or inner.name == node.name .. "_tuple"
    inner.form = is_element and inner.form or "wrapper"
    return "wrapper"
  end
  return "struct"
end

local function read_node(next_element, parent, leaves, depth)
  if depth > MAX_DEPTH then
    errors.fail("its columns nest deeper than %d levels", MAX_DEPTH)
  end
  local element = unless(next_element(), "its schema is cut short")
  local repetition = depth > 0 and element.repetition or REQUIRED
  local node = { name = element.name, is_repeated = repetition == REPEATED, first = #leaves + 1 }
  node.depth = depth
  node.repetition = parent.repetition + (node.is_repeated and 1 or 0)
  node.definition = parent.definition + (repetition == REQUIRED and 0 or 1)
  local is_taken, logical = {}, types.logical(element)
  for index = 1, element.children or 0 do
    node[index] = read_node(next_element, node, leaves, depth + 1)
    if is_taken[node[index].name] then
      errors.fail('two columns are named "%s"', node[index].name)
    end
    is_taken[node[index].name] = true
  end
  if #node == 0 then
    node.type = types.of(element)
    node.has_text = logical.string and node.type.is_text and repetition == REQUIRED
    leaves[#leaves + 1] = node
  end
  node.form, node.last = #node == 0 and "leaf" or form_of(node, logical), #leaves
  return node
end

--- Builds the tree from the footer's list, which is in depth-first order.
---@param elements table[]
---@return rille.data.parquet.Node root
---@return rille.data.parquet.Node[] leaves
function M.read(elements)
  local used, leaves = 0, {}
  local root = read_node(function()
    used = used + 1
    return elements[used]
  end, { repetition = 0, definition = 0 }, leaves, 0)
  unless(used == #elements and root.form == "struct", "its schema is no tree of columns")
  return root, leaves
end

local value_of

local function as_object(pairs_of_map)
  local object = json.object()
  for _, pair in ipairs(pairs_of_map) do
    if object[pair[1]] ~= nil then
      errors.fail('a map has the key "%s" twice', pair[1])
    end
    object[pair[1]] = pair[2]
  end
  return object
end

--- One occurrence of a node that is there.
local function occurrence(node, columns)
  if node.form == "leaf" then
    local entries = columns[node.first]
    unless(entries.definitions[entries.next] == node.definition, MISMATCH)
    entries.next = entries.next + 1
    return entries.values[entries.next - 1]
  elseif node.form == "wrapper" then
    return value_of(node[1], columns)
  elseif node.form == "map" then
    return as_object(value_of(node[1], columns))
  end
  local group = node.form == "tuple" and json.array() or json.object()
  for index, child in ipairs(node) do
    group[node.form == "tuple" and index or child.name] = value_of(child, columns)
  end
  return group
end

--- A node's value, which takes at least one entry from each of its leaves.
function value_of(node, columns)
  local guide = columns[node.first]
  local definition = unless(guide.definitions[guide.next], MISMATCH)
  if definition < node.definition then
    for leaf = node.first, node.last do
      unless(columns[leaf].definitions[columns[leaf].next] == definition, MISMATCH)
      columns[leaf].next = columns[leaf].next + 1
    end
    return node.is_repeated and json.array() or json.null
  elseif not node.is_repeated then
    return occurrence(node, columns)
  end
  local list = json.array()
  repeat
    list[#list + 1] = occurrence(node, columns)
  until guide.repetitions[guide.next] ~= node.repetition
  return list
end

--- Puts a row together.
---@param root rille.data.parquet.Node
---@param columns rille.data.parquet.Entries[] For each leaf.
---@return table
function M.assemble(root, columns)
  local row = occurrence(root, columns)
  for _, entries in ipairs(columns) do
    unless(entries.next == #entries.definitions + 1, MISMATCH)
  end
  return row
end

return M
