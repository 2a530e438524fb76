--- Checks the types of a request's arguments before its verb sees them, so that none is half
--- carried out, or leaves something behind that breaks another client's. The names, counts and
--- indexes that callers choose are left to the topic's ledger, which can say more about them.
local errors = require("rille.errors")
local json = require("rille.json")

---@alias rille.dock.Kind { name: string, fits: fun(value: any): boolean }

---@return rille.dock.Kind
local function kind(name, fits)
  return { name = name, fits = fits }
end

local function optional(inner)
  return kind(inner.name, function(value) return value == nil or inner.fits(value) end)
end

local TEXT = kind("a string", function(value) return type(value) == "string" end)
local INTEGER = kind("an integer", function(value) return math.type(value) == "integer" end)
local TABLE = kind("a table", function(value)
  return type(value) == "table" and value ~= json.null
end)
local SECONDS = kind("a number of seconds", function(value)
  return type(value) == "number" and value >= 0
end)

local function map_of(name, key_kind, item_kind)
  return kind(name, function(value)
    if not TABLE.fits(value) then
      return false
    end
    for key, item in pairs(value) do
      if not (key_kind.fits(key) and (item_kind == nil or item_kind.fits(item))) then
        return false
      end
    end
    return true
  end)
end

local function list_of(name, item_kind)
  return kind(name, function(value)
    for _, item in ipairs(TABLE.fits(value) and value or {}) do
      if not item_kind.fits(item) then
        return false
      end
    end
    return TABLE.fits(value)
  end)
end

local LENGTHS = map_of("lengths by column", TEXT, INTEGER)
local MARKS = list_of("a list of indexes with lengths", kind("a row", function(row)
  return TABLE.fits(row) and INTEGER.fits(row.index) and LENGTHS.fits(row.lengths)
end))
local STRINGS = list_of("a list of strings", TEXT)
local CELL = kind("a cell", function(frames) return STRINGS.fits(frames) and frames[1] ~= nil end)
local CELLS = map_of("cells by row and column", INTEGER, map_of("cells by column", TEXT, CELL))

---@type table<string, table<string, rille.dock.Kind>>
local OF_VERB = {
  announce = { about = optional(TABLE) },
  begin = { lease = optional(INTEGER) },
  mark = { rows = MARKS, ticket = INTEGER, lease = optional(INTEGER) },
  holds = { lease = INTEGER },
  release = { lease = INTEGER },
  update_metrics = { values = TABLE },
  store = { topic = TEXT, ticket = INTEGER, rows = CELLS },
  fetch = { topic = TEXT, columns = STRINGS, rows = map_of("a set of rows", INTEGER) },
  drop = { topic = TEXT, ticket = INTEGER,
    indexes = optional(list_of("a list of rows", INTEGER)) },
}
local OF_ALL = { wait = optional(SECONDS) }

--- Gives the arguments, or raises.
---@param verb string
---@param arguments any
---@return table
return function(verb, arguments)
  if not TABLE.fits(arguments) then
    errors.fail("the dock's %s takes a table of arguments", verb)
  end
  for _, kinds in ipairs({ OF_ALL, OF_VERB[verb] }) do
    for _, name in ipairs(json.keys(kinds)) do
      if not kinds[name].fits(arguments[name]) then
        errors.fail("the dock's %s takes %s as its %s", verb, kinds[name].name, name)
      end
    end
  end
  return arguments
end
