local Column = require("rille.data.parquet.column")
local damage = require("rille.data.parquet.damage")
local errors = require("rille.errors")
local json = require("rille.json")
local schema = require("rille.data.parquet.schema")
local search = require("rille.data.search")
local shapes = require("rille.data.parquet.shapes")
local thrift = require("rille.data.parquet.thrift")

--- The rows of a Parquet file. Opening reads the footer, and a row reads a page of each column.
---@class rille.data.Parquet: rille.data.Source
---@field private file rille.data.File
---@field private root rille.data.parquet.Node
---@field private columns rille.data.parquet.Column[]
---@field private rows_before integer[] For each row group.
local Parquet = {}
Parquet.__index = Parquet

local MAX_FOOTER_BYTES = 1 << 28
-- A few bytes can stand for any number of equal rows, each of which takes memory in a shuffle.
local FREE_ROWS, MAX_ROWS_A_BYTE = 1 << 24, 8
local ENCRYPTED = "it is encrypted, and rille does not read such files"

local function read_footer(file)
  local magic = file.size >= 12 and file:read(0, 4)
  if magic ~= "PAR1" then
    errors.fail(magic == "PARE" and ENCRYPTED or "this is not a Parquet file")
  end
  local size, last_magic = string.unpack("<I4c4", file:read(file.size - 8, 8))
  damage.unless(last_magic == magic and size <= file.size - 12, "its end is missing")
  if size > MAX_FOOTER_BYTES then
    errors.fail("its footer is over the limit of %d bytes", MAX_FOOTER_BYTES)
  end
  local footer = thrift.read(file:read(file.size - 8 - size, size), shapes.footer)
  return damage.unless(footer, "its footer is cut short").encryption and errors.fail(ENCRYPTED)
    or footer
end

local function open(file)
  local footer = read_footer(file)
  local root, leaves = schema.read(footer.schema)
  local self = { file = file, root = root, columns = {}, rows_before = {}, count = 0 }
  local usage = { stored = 0, held = 0 }
  local most_rows = math.max(FREE_ROWS, MAX_ROWS_A_BYTE * file.size)
  for index, leaf in ipairs(leaves) do
    self.columns[index] = Column.new(file, leaf, usage)
  end
  for number, group in ipairs(footer.groups) do
    damage.unless(#group.columns == #leaves, "a row group does not fit the schema")
    if group.rows > most_rows - self.count then
      errors.fail("it has more rows than the limit of %d for a file of its size", most_rows)
    end
    for index, column in ipairs(self.columns) do
      column:add_chunk(group.columns[index], group.rows)
    end
    self.rows_before[number], self.count = self.count, self.count + group.rows
  end
  damage.unless(self.count == footer.rows, "its row groups do not add up")
  return setmetatable(self, Parquet)
end

--- Reads a file's footer.
---@param file rille.data.File
---@return rille.data.Parquet
function Parquet.open(file)
  return damage.at(file.path, open, file)
end

---@private
---@param index integer
---@return table
function Parquet:assemble(index)
  local rows_before, entries, taken = self.rows_before, {}, { nodes = 0, bytes = 0 }
  local group = search(#rows_before, function(number) return rows_before[number] < index end)
  for leaf, column in ipairs(self.columns) do
    entries[leaf] = column:entries(group, index - rows_before[group], taken)
  end
  return schema.assemble(self.root, entries)
end

--- Reads a row.
---@param index integer
---@return table
function Parquet:row(index)
  return damage.at(self:where(index), self.assemble, self, index)
end

--- Puts digests in place of bytes that are no text, such as an image's, which JSON writes slowly.
local function without_bytes(value)
  if type(value) == "string" and not utf8.len(value) then
    return require("rille.host.rows").mix(0, value)
  end
  for key, item in pairs(type(value) == "table" and value ~= json.null and value or {}) do
    value[key] = without_bytes(item)
  end
  return value
end

--- A row as text, whatever the file's codec and pages.
---@param index integer
---@param spells_bytes? boolean
---@return string
function Parquet:digested(index, spells_bytes)
  local row = self:row(index)
  return json.encode(spells_bytes and row or without_bytes(row))
end

--- The file, and the row's number in it.
---@param index integer
---@return string
function Parquet:where(index)
  return ("%s, row %d"):format(self.file.path, index)
end

--- Lets go of the open file and its pages, until the next row is read.
function Parquet:release()
  self.file:release()
  for _, column in ipairs(self.columns) do
    column:release()
  end
end

return Parquet
