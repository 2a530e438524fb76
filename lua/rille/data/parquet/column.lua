local errors = require("rille.errors")
local number_at = require("rille.data.parquet.encodings").number_at
local pages = require("rille.data.parquet.page")
local search = require("rille.data.search")
local unless = require("rille.data.parquet.damage").unless

--- One leaf of the schema, through all row groups. It keeps the page and the dictionary that it
--- used last, and remembers where the pages are that it has come across.
---@class rille.data.parquet.Column
---@field private file rille.data.File
---@field private leaf rille.data.parquet.Node
---@field private chunks table[] For each row group.
---@field private latest table
---@field private usage rille.data.parquet.Usage
local Column = {}
Column.__index = Column

--- The bytes that all columns of a file take together.
---@class rille.data.parquet.Usage
---@field stored integer In the file.
---@field held integer In memory, at most, for their pages and dictionaries.

--- What a column holds of one row. An entry that is no value has nil in `values`.
---@class rille.data.parquet.Entries
---@field repetitions integer[]
---@field definitions integer[]
---@field values any[]
---@field size integer Of the values, in bytes.
---@field next integer The first that is not yet part of the row.
---@field taken { nodes: integer, bytes: integer } By the row so far, in all columns.

Column.MAX_HELD_BYTES = 1 << 32

local MAX_ROW_ENTRIES, MAX_ROW_NODES, MAX_WHOLE_ROW_BYTES = 1 << 24, 1 << 26, 1 << 30
local BYTES_AN_ENTRY = 16 -- for its levels, its place and its decoded number

--- A column with no row group yet.
---@param file rille.data.File
---@param leaf rille.data.parquet.Node
---@param usage rille.data.parquet.Usage
---@return rille.data.parquet.Column
function Column.new(file, leaf, usage)
  return setmetatable({ file = file, leaf = leaf, chunks = {}, latest = {}, usage = usage }, Column)
end

--- Adds the column's part of the next row group.
---@param described table As the footer has it.
---@param rows integer
function Column:add_chunk(described, rows)
  if (described.file_path or "") ~= "" then
    errors.fail("it only describes other files; give their folder")
  end
  local metadata = described.metadata
  local start = metadata.dictionary_offset or 0
  start = start > 0 and math.min(start, metadata.data_offset) or metadata.data_offset
  unless(metadata.size <= self.file.size - start, "a column goes past the file's end")
  self.usage.stored = self.usage.stored + metadata.size
  unless(self.usage.stored <= self.file.size, "its columns overlap")
  self.chunks[#self.chunks + 1] = { codec = metadata.codec, unread = start,
    limit = start + metadata.size, rows = rows, rows_found = 0 }
end

--- Lets go of the page and the dictionary.
function Column:release()
  self.usage.held = self.usage.held - (self.latest.page_bytes or 0)
    - (self.latest.dictionary_bytes or 0)
  self.latest = {}
end

--- The header of a page that is to replace the one that is kept, if there is room for it.
---@private
---@param chunk table
---@param offset integer
---@param slot "page_bytes"|"dictionary_bytes"
---@return table
function Column:admit(chunk, offset, slot)
  local header = pages.header(self.file, offset, chunk.limit)
  local bytes = math.max(header.size, header.full_size) + BYTES_AN_ENTRY * header.count
  local held = self.usage.held - (self.latest[slot] or 0) + bytes
  if held > Column.MAX_HELD_BYTES then
    errors.fail("the pages of its columns are together over the limit of %d bytes; write it with "
      .. "smaller pages", Column.MAX_HELD_BYTES)
  end
  self.usage.held, self.latest[slot] = held, bytes
  return header
end

---@private
---@param chunk table
---@param offset integer Of the page's header.
---@return rille.data.parquet.Page
function Column:page(chunk, offset)
  local latest, file = self.latest, self.file
  local function get_dictionary()
    if latest.chunk ~= chunk and chunk.dictionary then
      local header = self:admit(chunk, chunk.dictionary, "dictionary_bytes")
      latest.chunk, latest.dictionary = chunk,
        pages.dictionary(file, header, chunk.codec, self.leaf)
    end
    return latest.chunk == chunk and latest.dictionary or nil
  end
  if latest.offset ~= offset then
    local header = self:admit(chunk, offset, "page_bytes")
    latest.offset, latest.page = offset,
      pages.data(file, header, chunk.codec, self.leaf, get_dictionary)
  end
  return latest.page
end

--- Finds a chunk's next data page, if it has one. The chunk then lists, for each page, its offset
--- and how many rows begin before it. Within lists, only a page's levels tell the latter.
---@private
---@param chunk table
---@return boolean
function Column:find_page(chunk)
  while chunk.unread < chunk.limit do
    local offset = chunk.unread
    local header = pages.header(self.file, offset, chunk.limit)
    unless(not (header.dictionary and (chunk.dictionary or chunk[1])),
      "a dictionary is not its column's first page")
    local rows = not header.dictionary and header.count > 0 and header.count ---@type integer|false
    if rows and self.leaf.repetition > 0 then
      local page = self:page(chunk, offset)
      unless(chunk[1] or page.repetitions:byte() == 0, "a column begins within a row")
      rows = #page.row_starts // 4
    end
    unless(chunk.rows_found + (rows or 0) <= chunk.rows, "a column has too many rows")
    chunk.unread = header.start + header.size
    chunk.dictionary = header.dictionary and offset or chunk.dictionary
    if rows then
      chunk[#chunk + 1] = { offset = offset, rows_before = chunk.rows_found }
      chunk.rows_found = chunk.rows_found + rows
      return true
    end
  end
  return false
end

---@private
---@param entries rille.data.parquet.Entries
---@param page rille.data.parquet.Page
---@param first integer
---@param last integer
function Column:copy_entries(entries, page, first, last)
  local count, most, convert = #entries.definitions, self.leaf.definition, self.leaf.type.convert
  local taken = entries.taken
  taken.nodes = taken.nodes + (last - first + 1) * self.leaf.depth -- each level may be a table
  if count + last - first >= MAX_ROW_ENTRIES then
    errors.fail("a row is over the limit of %d values in one column", MAX_ROW_ENTRIES)
  elseif taken.nodes > MAX_ROW_NODES then
    errors.fail("a row is over the limit of %d values, each counted at every level of its nesting",
      MAX_ROW_NODES)
  end
  local repetitions, definitions, defined = page.repetitions, page.definitions, page.defined
  local used = not defined and first - 1 or search(#defined // 4, function(index)
    return number_at(defined --[[@as string]], index) < first
  end)
  for at = first, last do
    local definition = definitions and definitions:byte(at) or most
    count = count + 1
    entries.definitions[count] = definition
    entries.repetitions[count] = repetitions and repetitions:byte(at) or 0
    if definition == most then
      used = used + 1
      local bytes = page.values(used)
      entries.values[count], entries.size = convert(bytes), entries.size + #bytes
      taken.bytes = taken.bytes + #bytes
      if entries.size > self.file.MAX_ROW_BYTES then -- a dictionary can repeat a long value
        errors.fail("a row is over the limit of %d bytes in one column", self.file.MAX_ROW_BYTES)
      elseif taken.bytes > MAX_WHOLE_ROW_BYTES then
        errors.fail("a row is over the limit of %d bytes", MAX_WHOLE_ROW_BYTES)
      end
    end
  end
end

--- What the column holds of a row.
---@param group integer
---@param row integer Within the group, from 1.
---@param taken { nodes: integer, bytes: integer } It adds to these.
---@return rille.data.parquet.Entries
function Column:entries(group, row, taken)
  local chunk = self.chunks[group]
  while chunk.rows_found < row do
    unless(self:find_page(chunk), "a column has too few rows")
  end
  local number = search(#chunk, function(index) return chunk[index].rows_before < row end)
  local page, nth = self:page(chunk, chunk[number].offset), row - chunk[number].rows_before
  local entries = { repetitions = {}, definitions = {}, values = {}, size = 0, next = 1,
    taken = taken }
  if not page.row_starts then
    self:copy_entries(entries, page, nth, nth)
    return entries
  end
  local first = number_at(page.row_starts, nth)
  while nth >= #page.row_starts // 4 do -- a page's last row may go on in the next
    self:copy_entries(entries, page, first, page.count)
    if number == #chunk and not self:find_page(chunk) then
      return entries
    end
    number, first, nth = number + 1, 1, 0
    page = self:page(chunk, chunk[number].offset)
  end
  self:copy_entries(entries, page, first, number_at(page.row_starts, nth + 1) - 1)
  return entries
end

return Column
