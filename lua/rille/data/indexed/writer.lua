local cleanup = require("rille.cleanup")
local contains = require("rille.tables").contains
local errors = require("rille.errors")
local format = require("rille.data.indexed.format")
local fs = require("rille.fs")
local numbers = require("rille.host.rows").numbers
local system = require("rille.host.system")

--- Writes indexed data in int32. The files get their names only once all are whole, and closing
--- the writer before then leaves nothing behind.
---@class rille.data.indexed.Writer
---@field count integer Of rows so far.
---@field private fields table[]
---@field private boundaries integer[]
---@field private drafts table[]
local Writer = {}
Writer.__index = Writer

local INT32 = 4

local function checked(draft, result, problem)
  return result
    or errors.fail("cannot write %s: %s", draft.path, problem:match("[^:]*$"):match("%S.*"))
end

local function write(draft, bytes)
  checked(draft, draft.file:write(bytes))
end

---@private
function Writer:draft(path)
  local draft = { path = path, temporary = ("%s.%d.partial"):format(path, system.pid()) }
  draft.file = checked(draft, io.open(draft.temporary, "wb"))
  self.drafts[#self.drafts + 1] = draft
  return draft
end

--- Begins data with these fields. Refuses a prefix that has others, which would be read with them.
---@param prefix string
---@param names string[]
---@return rille.data.indexed.Writer
function Writer.new(prefix, names)
  for _, name in ipairs(format.fields(prefix)) do
    if not contains(names, name) then
      errors.usage("%s.* is left from other data; remove it, or choose another --output-prefix",
        format.stem(prefix, name))
    end
  end
  local self = setmetatable({ count = 0, fields = {}, boundaries = numbers(), drafts = {} }, Writer)
  self.boundaries[1] = 0
  local _ <close> = cleanup(function(problem)
    if problem then
      self:__close()
    end
  end)
  for number, name in ipairs(names) do
    local stem = format.stem(prefix, name)
    self.fields[number] = { name = name, lengths = numbers(), data = self:draft(stem .. ".bin"),
      index = self:draft(stem .. ".idx") }
  end
  return self
end

--- Adds a document: a row with a list for each field, or nothing for one that was left out.
---@param row? table<string, integer[]>
function Writer:add(row)
  for _, field in ipairs(row and self.fields or {}) do
    local list = row and row[field.name] --[[@as integer[] ]]
    write(field.data, format.pack(format.TYPES[INT32], list))
    field.lengths[self.count + 1] = #list
  end
  self.count = self.count + (row and 1 or 0)
  self.boundaries[#self.boundaries + 1] = self.count
end

local function write_index(field, boundaries)
  local lengths, offset = field.lengths, 0
  write(field.index,
    string.pack(format.HEADER, format.MAGIC, format.VERSION, INT32, #lengths, #boundaries))
  write(field.index, format.pack("i4", lengths))
  for _, length in ipairs(lengths) do
    write(field.index, string.pack("<i8", offset))
    offset = offset + 4 * length
  end
  write(field.index, format.pack("i8", boundaries))
end

--- Completes the files, and puts them in place of any earlier ones.
function Writer:finish()
  for _, field in ipairs(self.fields) do
    write_index(field, self.boundaries)
  end
  for _, draft in ipairs(self.drafts) do
    checked(draft, draft.file:close())
    fs.sync(draft.temporary)
  end
  -- A crash from here on leaves a field without an index, and never a mix of old rows and new.
  for _, field in ipairs(self.fields) do
    fs.remove_tree(field.index.path)
  end
  for _, draft in ipairs(self.drafts) do
    fs.rename(draft.temporary, draft.path)
  end
end

function Writer:__close()
  for _, draft in ipairs(self.drafts) do
    local _ <close> = draft.file
    os.remove(draft.temporary)
  end
end

return Writer
