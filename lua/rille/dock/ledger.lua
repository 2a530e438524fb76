local balance = require("rille.dock.balance")
local errors = require("rille.errors")
local json = require("rille.json")
local random = require("rille.random")
local suggest = require("rille.suggest")

--- What `dock:add` takes.
---@class rille.dock.TopicSpec
---@field prompts integer The groups that it holds.
---@field group_size? integer The adjacent rows of each; 1 by default.
---@field columns string[]
---@field consumers? string[]
---@field seed? integer Decides the random picks.
---@field partial? { rollout: string, trainer: string, max_age?: integer } For partial rollout: the
--- consumer that is offered unfinished rows again, and the one whose rows `clear` frees.

---@class rille.dock.Row
---@field lengths table<string, integer> Of the cells that are written.
---@field taken table<string, integer> By consumer, the claim that took it.
---@field attempts table<string, integer> By consumer, the leases on it that were lost.
---@field since? integer When it was reserved or first written.
---@field floor integer A write that began before this ticket is void.
---@field age integer The calls of `clear` that it has outlasted.
---@field is_finished? boolean

--- A topic's status: which cells are written, and which rows each consumer has had.
---@class rille.dock.Ledger
---@field name string
---@field prompts integer
---@field group_size integer
---@field columns table<string, boolean>
---@field consumers table<string, boolean>
---@field rows rille.dock.Row[]
---@field metrics table<string, any>
---@field private partial? table
---@field private stream rille.Stream
local Ledger = {}
Ledger.__index = Ledger

Ledger.MOST_ROWS = 1 << 20

local function empty_row(floor)
  return { lengths = {}, taken = {}, attempts = {}, floor = floor, age = 0 }
end

---@private
function Ledger:fail(format, ...)
  errors.fail("the topic %s: " .. format, self.name, ...)
end

--- Refuses what is no whole number from 1.
---@param value any
---@param what string
---@return integer
function Ledger:count(value, what)
  if math.type(value) ~= "integer" or value < 1 then
    self:fail("%s must be a whole number from 1, not %s", what, value)
  end
  return value
end

---@private
function Ledger:names(list, what)
  if type(list) ~= "table" or list[1] == nil and next(list) ~= nil then
    self:fail("%s must be a list of names", what)
  end
  for _, name in ipairs(list) do
    if type(name) ~= "string" then
      self:fail("%s must be a list of names, not of %ss", what, type(name))
    end
  end
  return list
end

--- Refuses names that it does not have.
---@param kind "columns"|"consumers"
---@param list any
function Ledger:check_names(kind, list)
  for _, name in ipairs(self:names(list, kind)) do
    if not self[kind][name] then
      self:fail("there is no %s %s%s", kind:sub(1, -2), name, suggest(name, json.keys(self[kind])))
    end
  end
end

--- Refuses indexes that name no row. A negative one is filler, where that is allowed.
---@param indexes any
---@param takes_filler? boolean
function Ledger:check_indexes(indexes, takes_filler)
  if type(indexes) ~= "table" or indexes[1] == nil then
    self:fail("a list of indexes is needed")
  end
  for _, index in ipairs(indexes) do
    if math.type(index) ~= "integer" or not (self.rows[index] or takes_filler and index < 0) then
      self:fail("its rows count from 1 to %d, so it has no row %s", #self.rows, index)
    end
  end
end

--- Adds columns and consumers.
---@param more { columns?: string[], consumers?: string[] }
function Ledger:extend(more)
  local columns = self:names(more.columns or {}, "columns")
  local consumers = self:names(more.consumers or {}, "consumers")
  for set, names in pairs({ [self.columns] = columns, [self.consumers] = consumers }) do
    for _, name in ipairs(names) do
      set[name] = true
    end
  end
end

--- Empties it, and gives it room for another number of groups.
---@param prompts integer
---@param ticket integer
function Ledger:resize(prompts, ticket)
  if self:count(prompts, "prompts") > Ledger.MOST_ROWS // self.group_size then
    self:fail("it can have at most %d rows", Ledger.MOST_ROWS)
  end
  self.prompts, self.rows, self.metrics = prompts, {}, {}
  for index = 1, prompts * self.group_size do
    self.rows[index] = empty_row(ticket)
  end
end

--- An empty topic.
---@param name string
---@param spec rille.dock.TopicSpec
---@param ticket integer
---@return rille.dock.Ledger
function Ledger.new(name, spec, ticket)
  local self = setmetatable({ name = name, columns = {}, consumers = {}, partial = spec.partial },
    Ledger)
  if spec.seed and type(spec.seed) ~= "string" and not math.tointeger(spec.seed) then
    self:fail("seed must be a whole number, not %s", spec.seed)
  elseif spec.partial and type(spec.partial) ~= "table" then
    self:fail("partial must be a table that names a rollout and a trainer")
  end
  self.stream = random.stream(spec.seed or 0, "dock")
  self.group_size = self:count(spec.group_size or 1, "group_size")
  self:extend(spec)
  self:resize(spec.prompts, ticket)
  if spec.partial then
    self:check_names("consumers", { spec.partial.rollout or false, spec.partial.trainer or false })
    self:count(spec.partial.max_age or 1, "max_age")
  end
  return self
end

--- Tells whether a row has all these columns.
---@param index integer
---@param columns string[]
---@return boolean
function Ledger:is_ready(index, columns)
  for _, column in ipairs(columns) do
    if not self.rows[index].lengths[column] then
      return false
    end
  end
  return true
end

--- Notes that a row's cells are written, unless the row was emptied since the write began.
---@param index integer
---@param lengths table<string, integer>
---@param ticket integer
---@param is_finished? boolean
---@return boolean is_noted
function Ledger:mark(index, lengths, ticket, is_finished)
  local row = self.rows[index]
  if not row or ticket < row.floor then
    return false
  end
  for column, length in pairs(lengths) do
    row.lengths[column] = length
  end
  row.since = row.since or ticket
  if self.partial and is_finished ~= nil then
    row.is_finished = is_finished
    row.taken[self.partial.rollout] = is_finished and ticket or nil
  end
  return true
end

---@private
function Ledger:all_rows(first, last, test)
  for index = first, last do
    if not test(self.rows[index], index) then
      return false
    end
  end
  return true
end

local function is_finished(row)
  return row.is_finished
end

--- The first rows of the runs of `size` that a consumer could take now.
---@private
function Ledger:offers(consumer, columns, size)
  local partial, firsts = self.partial, {}
  local function is_free(row, index)
    return not row.taken[consumer] and self:is_ready(index, columns)
  end
  local max_age = partial and consumer == partial.trainer and partial.max_age
  for _, row in ipairs(max_age and self.rows or {}) do
    if row.age >= max_age and not row.is_finished then
      return {}
    end
  end
  for group = 1, #self.rows, self.group_size do
    local last = group + self.group_size - 1
    if not partial or consumer == partial.rollout or self:all_rows(group, last, is_finished) then
      for first = group, last, size do
        firsts[#firsts + 1] = self:all_rows(first, first + size - 1, is_free) and first or nil
      end
    end
  end
  return firsts
end

--- The length of some columns in each run of `size` rows, by its first.
---@private
function Ledger:lengths(firsts, size, columns)
  local lengths = {}
  for _, first in ipairs(firsts) do
    lengths[first] = 0
    for index = first, first + size - 1 do
      for _, column in ipairs(columns) do
        lengths[first] = lengths[first] + self.rows[index].lengths[column]
      end
    end
  end
  return lengths
end

---@class rille.dock.Wish
---@field consumer string
---@field columns string[]
---@field count integer
---@field groups? boolean
---@field pick? "random"|"oldest"|"balanced"

--- The rows that a consumer would get, in order; nil if too few are ready.
---@param wish rille.dock.Wish
---@return integer[]?
function Ledger:choose(wish)
  local size, count = wish.groups ~= false and self.group_size or 1, self:count(wish.count, "count")
  local pick = wish.pick or self.partial and "oldest" or "random"
  self:check_names("consumers", { wish.consumer or false })
  self:check_names("columns", wish.columns)
  if #self.rows % count ~= 0 or count % size ~= 0 then
    self:fail("a count of %d must divide its %d rows%s", count, #self.rows,
      size > 1 and (", and be a multiple of the %d in a group"):format(size) or "")
  elseif pick ~= "random" and pick ~= "oldest" and pick ~= "balanced" then
    self:fail("pick is random, oldest or balanced, not %s", pick)
  end
  local firsts, indexes = self:offers(wish.consumer, wish.columns, size), {}
  if #firsts < count // size then
    return nil
  elseif pick == "random" then
    self.stream:shuffle(firsts)
  elseif pick == "balanced" then
    firsts = balance(firsts, self:lengths(firsts, size, wish.columns), count // size)
  else
    table.sort(firsts, function(a, b)
      local since_a, since_b = self.rows[a].since or math.huge, self.rows[b].since or math.huge
      return since_a < since_b or since_a == since_b and a < b
    end)
  end
  for i = 0, count - 1 do
    indexes[i + 1] = firsts[i // size + 1] + i % size
  end
  table.sort(indexes)
  return indexes
end

--- Tells whether a consumer has claimed every row.
---@param consumer string
---@return boolean
function Ledger:all_consumed(consumer)
  self:check_names("consumers", { consumer or false })
  return self:all_rows(1, #self.rows, function(row) return row.taken[consumer] end)
end

--- Reserves up to `count` rows that nobody has reserved or written.
---@param count integer
---@param ticket integer
---@param is_whole? boolean Reserves whole groups, and all of them or none.
---@return integer[]
function Ledger:reserve(count, ticket, is_whole)
  local size, indexes = is_whole and self.group_size or 1, {}
  if self:count(count, "count") % size ~= 0 or is_whole and count > #self.rows then
    self:fail("it takes whole groups of %d rows, and at most %d rows, not %d", size, #self.rows,
      count)
  end
  for first = 1, #self.rows, size do
    local last = first + size - 1
    if #indexes < count and self:all_rows(first, last, function(row) return not row.since end) then
      for index = first, last do
        indexes[#indexes + 1] = index
      end
    end
  end
  indexes = (#indexes == count or not is_whole) and indexes or {}
  for _, index in ipairs(indexes) do
    self.rows[index].since = ticket
  end
  return indexes
end

--- Empties some rows.
---@param indexes integer[]
---@param ticket integer
function Ledger:free(indexes, ticket)
  for _, index in ipairs(indexes) do
    self.rows[index] = empty_row(ticket)
  end
end

--- Empties all rows. With partial rollout it empties those that were trained on, and ages the rest.
---@param ticket integer
---@return integer[] emptied
function Ledger:clear(ticket)
  local emptied = {}
  for index, row in ipairs(self.rows) do
    emptied[#emptied + 1] = (not self.partial or row.taken[self.partial.trainer]) and index or nil
    row.age = row.age + (row.since and 1 or 0)
  end
  self:free(emptied, ticket)
  self.metrics = {}
  return emptied
end

return Ledger
