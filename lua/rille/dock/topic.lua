local Schema = require("rille.options.schema")
local errors = require("rille.errors")
local json = require("rille.json")
local wire = require("rille.dock.wire")

--- For each column, a list with a cell for each row. A cell is plain data or a tensor.
---@alias rille.dock.Data table<string, any[]>

---@class rille.dock.GetOptions
---@field groups? boolean False takes single rows, in place of whole groups.
---@field pick? "random"|"oldest"|"balanced" The last evens out the lengths of the reads.
---@field wait? number Seconds to wait for enough rows; by default, none.
---@field lease? number The rows go back to the consumer if this client dies, or is silent for this
--- many seconds, before it calls `finish`.

--- Rows that a consumer has claimed.
---@class rille.dock.Batch
---@field topic rille.dock.Topic
---@field indexes integer[]
---@field data rille.dock.Data
---@field ages integer[] The calls of `clear` that each has outlasted.
---@field attempts integer How often a lease on one of them was lost before.
---@field package lease? integer
local Batch = {}
Batch.__index = Batch

--- One table of a dock. Its rows count from 1.
---@class rille.dock.Topic
---@field name string
---@field package dock rille.Dock
local Topic = {}
Topic.__index = Topic

--- A handle; `dock:add` and `dock:topic` give them.
---@param dock rille.Dock
---@param name? string
---@return rille.dock.Topic
function Topic.new(dock, name)
  return setmetatable({ dock = dock, name = name }, Topic)
end

---@package
function Topic:ask(verb, request, seconds)
  request.topic = self.name
  return self.dock:ask(verb, request, seconds)
end

--- The number of rows in some data.
local function count_rows(data, expected)
  if type(data) ~= "table" or #data > 0 or next(data) == nil then
    errors.fail("the dock takes a table with a list of cells for each column")
  end
  for _, column in ipairs(json.keys(data)) do
    local cells = data[column]
    expected = expected or type(cells) == "table" and #cells
    if type(cells) ~= "table" or #cells ~= expected then
      errors.fail("the column %s must be a list%s, with a cell for each row", column,
        expected and " of " .. expected or "")
    end
  end
  return expected
end

local function length_of(cell)
  return type(cell) == "userdata" and cell:numel()
    or (type(cell) == "table" or type(cell) == "string") and #cell or 1
end

--- The request for a row's shard, among `requests`.
---@private
function Topic:request_for(requests, grant, index)
  local number = wire.shard_of(grant, #self.dock.lines, index)
  requests[number] = requests[number] or { topic = grant.topic, ticket = grant.ticket, rows = {} }
  return requests[number]
end

---@package
---@return boolean is_written
function Topic:write(data, indexes, finished, lease)
  local columns = json.keys(type(data) == "table" and data or {})
  local grant = self:ask("begin", { columns = columns, indexes = indexes, lease = lease })
  if not grant then
    return false
  end
  count_rows(data, #indexes)
  local requests, rows = {}, {}
  for place, index in ipairs(indexes) do
    if index > 0 then
      local cells, lengths = {}, {}
      for _, column in ipairs(columns) do
        cells[column] = wire.encode(data[column][place])
        lengths[column] = length_of(data[column][place])
      end
      self:request_for(requests, grant, index).rows[index] = cells
      rows[#rows + 1] = { index = index, lengths = lengths, is_finished = (finished or {})[place] }
    end
  end
  self.dock:ask_each("store", requests)
  local outcome = self:ask("mark", { rows = rows, ticket = grant.ticket, lease = lease })
  if outcome == "deleted" then
    self.dock:ask_shards("drop", { topic = self.name, ticket = grant.ticket + 1 })
  end
  return outcome == true
end

--- Writes cells, over any that are there, and marks them ready. A negative index is skipped.
---@param data rille.dock.Data
---@param indexes integer[]
---@param finished? boolean[] With partial rollout, whether each row's sample has ended.
function Topic:put(data, indexes, finished)
  self:write(data, indexes, finished)
end

--- Writes each cell into all rows of a group, from the first group on.
---@param data rille.dock.Data With a cell for each prompt.
function Topic:put_prompts(data)
  local size, repeated, indexes = self:describe().group_size, {}, {}
  for index = 1, count_rows(data) * size do
    indexes[index] = index
    for column, cells in pairs(data) do
      repeated[column] = repeated[column] or {}
      repeated[column][index] = cells[(index - 1) // size + 1]
    end
  end
  self:put(repeated, indexes)
end

--- Reserves the next `count` rows that nobody has reserved or written: fewer at the end, and none
--- if the topic is full.
---@param count integer
---@return integer[] indexes
function Topic:reserve(count)
  local grant = self:ask("reserve", { count = count })
  return grant and grant.indexes or {}
end

--- Writes whole groups into free rows. While the topic is full it waits, until `free` or `clear`
--- makes room.
---@param data rille.dock.Data
---@param seconds? number The longest wait; by default there is no limit.
---@return integer[]? indexes Nil if it stayed full.
function Topic:push(data, seconds)
  local grant = self:ask("reserve", { count = count_rows(data), columns = json.keys(data) },
    seconds or math.huge)
  local _ <close> = require("rille.cleanup")(function(problem)
    if problem ~= nil then -- such as a cell that cannot be sent
      pcall(self.free, self, grant.indexes)
    end
  end)
  return grant and self:write(data, grant.indexes, nil, grant.ticket) and grant.indexes or nil
end

---@package
---@return rille.dock.Batch
function Topic:fetch(grant, columns)
  local requests, data = {}, {}
  for _, index in ipairs(grant.indexes) do
    local request = self:request_for(requests, grant, index)
    request.rows[index], request.columns = true, columns
  end
  local found = self.dock:ask_each("fetch", requests)
  for _, column in ipairs(columns) do
    data[column] = {}
    for place, index in ipairs(grant.indexes) do
      local cells = found[wire.shard_of(grant, #self.dock.lines, index)][index]
      data[column][place] = wire.decode(cells[column])
    end
  end
  return setmetatable({ topic = Topic.new(self.dock, grant.topic), indexes = grant.indexes,
    data = data, ages = grant.ages, attempts = grant.attempts, lease = grant.lease }, Batch)
end

--- Claims `count` rows that a consumer has not had, and in which all the columns are ready.
---@param consumer string
---@param columns string[]
---@param count integer Must divide the topic's rows.
---@param options? rille.dock.GetOptions
---@return rille.dock.Batch? batch Nil if there are too few.
function Topic:get(consumer, columns, count, options)
  options = options or {}
  Schema.check_fields(options, { "groups", "pick", "wait", "lease" }, "a read of the dock")
  local grant = self:ask("claim", { consumer = consumer, columns = columns, count = count,
    groups = options.groups, pick = options.pick, lease = options.lease }, options.wait)
  if not grant then
    return nil
  end
  local ok, result = pcall(self.fetch, self, grant, columns)
  if grant.lease and not self.dock:ask("holds", { lease = grant.lease }) then
    return nil
  end
  return ok and result or error(result, 0)
end

--- Claims certain rows, whether or not the consumer has had them, and waits until they are ready.
---@param consumer? string Without one, it only reads them.
---@param columns string[]
---@param indexes integer[]
---@param seconds? number It raises if they are not ready by then; 300 by default.
---@return rille.dock.Batch
function Topic:get_rows(consumer, columns, indexes, seconds)
  seconds = seconds or 300
  local grant = self:ask("claim_rows", { consumer = consumer, columns = columns,
    indexes = indexes }, seconds)
  return self:fetch(grant or errors.fail("the topic %s: some rows still lack %s after %g s",
    self.name, table.concat(columns, " or "), seconds), columns)
end

--- Tells whether a consumer has claimed every row. It may not have written them back yet.
---@param consumer string
---@return boolean
function Topic:all_consumed(consumer)
  return self:ask("all_consumed", { consumer = consumer })
end

--- Its sizes and names.
---@return { prompts: integer, group_size: integer, columns: string[], consumers: string[] }
function Topic:describe()
  return self:ask("describe", {})
end

--- Adds columns and consumers.
---@param more { columns?: string[], consumers?: string[] }
function Topic:extend(more)
  Schema.check_fields(more, { "columns", "consumers" }, "an extension of a topic")
  self:ask("extend", { columns = more.columns, consumers = more.consumers })
end

--- Has the manager empty some rows, and then the shards.
---@param verb "free"|"clear"|"resize"|"delete"
---@param request table
function Topic:empty(verb, request)
  local emptied = self:ask(verb, request)
  emptied.topic = self.name
  self.dock:ask_shards("drop", emptied)
end

--- Empties some rows, which makes room for `push` and `reserve`.
---@param indexes integer[]
function Topic:free(indexes)
  self:empty("free", { indexes = indexes })
end

--- Empties all rows and the metrics. With partial rollout, only rows that were trained on go.
function Topic:clear()
  self:empty("clear", {})
end

--- Empties it, and gives it room for another number of groups.
---@param prompts integer
function Topic:resize(prompts)
  self:empty("resize", { prompts = prompts })
end

--- Sets metrics, or adds each value to its metric's list.
---@param values table<string, any>
---@param appends? boolean
function Topic:update_metrics(values, appends)
  self:ask("update_metrics", { values = values, appends = appends })
end

--- The metrics since the last `clear`.
---@return table<string, any>
function Topic:get_metrics()
  return self:ask("get_metrics", {})
end

--- Gives a sign of life, and tells whether the lease still stands.
---@return boolean
function Batch:is_held()
  return not self.lease or self.topic:ask("holds", { lease = self.lease })
end

--- Writes cells into its rows, if any are given, and ends the lease.
---@param data? rille.dock.Data
---@param finished? boolean[] As for `put`.
---@return boolean is_done False if the lease was lost. The rows are then another's to finish.
function Batch:finish(data, finished)
  if data then
    return self.topic:write(data, self.indexes, finished, self.lease)
  end
  return not self.lease or self.topic:ask("release", { lease = self.lease })
end

return Topic
