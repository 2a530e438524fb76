local columns = require("rille.data.columns")
local errors = require("rille.errors")
local host = require("rille.host.rows")
local layouts = require("rille.data.layouts")
local plural = require("rille.plural")

--- Data sets: rows in any format and layout.
---@class rille.data
local M = {}

--- Where rows come from.
---@class rille.data.Source
---@field count integer
---@field default_reward? string
---@field prompt_key? string The column of prompts, if the format has only one.
---@field tokenizer? rille.Tokenizer Turns the answers of indexed data into text.
---@field row fun(self: rille.data.Source, index: integer): table
---@field digested fun(self: rille.data.Source, index: integer, spells_bytes?: boolean): string
--- What the fingerprint takes.
---@field release? fun(self: rille.data.Source) Closes a file until the next row is read.
---@field where fun(self: rille.data.Source, index: integer): string

---@class rille.data.Options
---@field limit? integer Uses only this many rows, from the start.
---@field prompt_key? string The column of prompts, if not `prompt`, `question` or `problem`.
---@field answer_key? string The column of answers, if not `answer`.
---@field split? string The split to take if the name gives none, if not `train`.
---@field offline? boolean Takes a data set of the hub from the cache alone.

---@class rille.Dataset
---@field name string As it was given.
---@field default_reward? string The reward that a built-in task is meant for.
---@field package source rille.data.Source
---@field package skipped integer How many of the source's rows come before its range.
---@field package count integer
---@field package options rille.data.Options
---@field package indices table<table, integer> The number of each row that is still in use.
---@field package kept? integer[] The source's rows that remain, if some were left out.
---@field package digest? string
---@operator len: integer
local Dataset = {}
Dataset.__index = Dataset

---@return integer
function Dataset:__len()
  return self.count
end

--- Which of the source's rows this one is.
---@package
---@param index integer
---@return integer
function Dataset:source_index(index)
  return self.kept and self.kept[index] or self.skipped + index
end

--- Names a row's place for a message: "file:line".
---@param row integer|table A row's number, or a row that `row` gave.
---@return string
function Dataset:where(row)
  local index = self.indices[row]
    or math.tointeger(row) and self:source_index(row --[[@as integer]])
  return index and self.source:where(index) or self.name
end

--- Reads and decodes a row. Each call gives a new table.
---@param index integer From 1.
---@return table
function Dataset:row(index)
  if not math.tointeger(index) or index < 1 or index > self.count then
    error(("%s has rows 1 to %d, not %s"):format(self.name, self.count, index), 2)
  end
  index = self:source_index(index)
  local row = self.source:row(index)
  self.indices[row] = index
  return row
end

--- The value of a column that the row must have.
---@param row table
---@param name string
---@return any
function Dataset:column(row, name)
  local value, key = columns.follow(row, name)
  if not key then
    columns.missing(row, self:where(row), { name })
  end
  return value
end

--- A row's prompt, in any layout: a string or a list of messages.
---@param row table
---@return string|table[]
function Dataset:prompt(row)
  local key = self.options.prompt_key or self.source.prompt_key
  return layouts.prompt(row, self:where(row), { prompt_key = key })
end

--- Gives the data the tokenizer that wrote it. Indexed data needs it to give answers as text.
---@param tokenizer rille.Tokenizer
function Dataset:use_tokenizer(tokenizer)
  self.source.tokenizer = tokenizer
end

--- A row's answer. It may be absent, unless its column was asked for by name.
---@param row table
---@return any
function Dataset:answer(row)
  return layouts.answer(row, self:where(row), self.options)
end

--- The schemas of the tools that go with a row's prompt, if it has any.
---@param row table
---@return table[]?
function Dataset:tools(row)
  return layouts.tools(row, self:where(row), self.options)
end

--- What supervised training learns from a row.
---@param row table
---@return rille.data.Conversation
function Dataset:conversation(row)
  return layouts.conversation(row, self:where(row), self.options)
end

--- A row's prompt with a better and a worse reply.
---@param row table
---@return rille.data.Pair
function Dataset:pair(row)
  return require("rille.data.preferences").pair(row, self:where(row), self.options)
end

--- Tells the user that rows are left out.
---@param count integer
---@param reason string
---@param first string The place of the first of them.
function Dataset:report_dropped(count, reason, first)
  require("rille.terminal").warn(("%d of %d rows are left out: %s (the first is %s)")
    :format(count, self.count, reason, first))
end

--- Leaves out the rows that fail a test, and says how many those were. The rest are numbered anew.
---@param reason string Completes "12 of 300 rows are left out: ", and names the option to change.
---@param should_drop fun(row: table, where: string): boolean?
---@return integer dropped
function Dataset:drop(reason, should_drop)
  local kept, first_dropped = host.numbers(), nil
  self:check(function(row, where)
    if should_drop(row, where) then
      first_dropped = first_dropped or where
    else
      kept[#kept + 1] = self.indices[row]
    end
  end)
  local dropped = self.count - #kept
  if #kept == 0 then
    errors.fail("%s: %s %s left out: %s", self.name, dropped == 1 and "its" or "all",
      plural(dropped, "row is", "rows are"), reason)
  elseif dropped > 0 then
    self:report_dropped(dropped, reason, first_dropped --[[@as string]])
    self.kept, self.count, self.digest = kept, #kept, nil
  end
  return dropped
end

--- Decodes every row in turn, keeping none, so that a bad one is found before any work is done.
---@param inspect? fun(row: table, where: string) Raises if it cannot use the row.
function Dataset:check(inspect)
  for index = 1, self.count do
    local row = self:row(index)
    if inspect then
      inspect(row, self:where(index))
    end
  end
end

local function digest_of(dataset, spells_bytes)
  local hash = dataset.count
  for index = 1, dataset.count do
    hash = host.mix(hash, dataset.source:digested(dataset:source_index(index), spells_bytes))
  end
  return ("%016x"):format(hash)
end

--- A digest of the rows' text and order. The file's name and its line ends do not count.
---@return string
function Dataset:fingerprint()
  self.digest = self.digest or digest_of(self, false)
  return self.digest
end

--- Tells whether a checkpoint's fingerprint is this data's. Older ones spelt out Parquet's bytes.
---@param fingerprint any
---@return boolean
function Dataset:has_fingerprint(fingerprint)
  return fingerprint == self:fingerprint() or fingerprint == digest_of(self, true)
end

--- Opens a file, a folder, indexed data, a built-in task or a data set on the hub.
---@param name string May end with `:SPLIT`, and then with a range of rows such as `[:90%]`.
---@param options? rille.data.Options
---@return rille.Dataset
function M.open(name, options)
  options = options or {}
  if options.limit and (not math.tointeger(options.limit) or options.limit < 1) then
    errors.usage("the limit must be a whole number of rows, 1 or more, not %s", options.limit)
  end
  local source, skipped, count = require("rille.data.names").open(name, options)
  if count <= 0 then
    errors.fail("%s has no rows", name)
  end
  return setmetatable({
    name = name,
    default_reward = source.default_reward,
    source = source,
    skipped = skipped,
    count = math.min(count, math.tointeger(options.limit) or count),
    options = options,
    indices = setmetatable({}, { __mode = "k" }),
  }, Dataset)
end

return M
