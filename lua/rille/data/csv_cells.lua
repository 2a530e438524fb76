local errors = require("rille.errors")
local max_row_bytes = require("rille.data.file").MAX_ROW_BYTES
local text_file = require("rille.data.text_file")

--- Splits a row of CSV into its cells (RFC 4180).
---@class rille.data.csv_cells
local M = {}

---@class rille.data.Dialect
---@field separator? string Absent if there is one column.
---@field is_padded? boolean Spaces around a cell are not part of it.

local MOST_CELLS, MOST_LINES = 100000, 500000

--- The separator that a first line such as `sep=;` names, as Excel has it.
---@param line string
---@return string?
function M.announced_separator(line)
  return line:match('^"?[Ss][Ee][Pp]=([^\r\n])"?[,;\t]*[\r\n]')
end

--- The row's next line, for a quoted cell that goes on.
local function further_line(row)
  local line = row.next_line and row.next_line()
    or errors.fail("%s: a quote opens a cell and is not closed", row.where)
  row.lines, row.size = row.lines + 1, row.size + #line
  if row.lines > MOST_LINES or row.size > max_row_bytes then
    errors.fail("%s: a quote opens a cell and is not closed within the limit of %d lines and %d "
      .. "bytes", row.where, MOST_LINES, max_row_bytes)
  end
  return line
end

--- Reads the cell whose quote opens at `at`, which may go on in further lines.
---@return string cell
---@return string line The one in which it closes.
---@return integer next
local function quoted_cell(line, at, row)
  local parts = {}
  while true do
    local quote = line:find('"', at + 1, true)
    while quote and line:sub(quote + 1, quote + 1) == '"' do
      quote = line:find('"', quote + 2, true)
    end
    parts[#parts + 1] = line:sub(at + 1, quote and quote - 1)
    if quote then
      return table.concat(parts):gsub('""', '"'):gsub("\r\n", "\n"), line, quote + 1
    end
    line, at = further_line(row), 0
  end
end

local function trim_end(cell)
  local last = #cell
  while cell:sub(last, last) == " " do
    last = last - 1
  end
  return cell:sub(1, last)
end

--- The cells of the row that begins with `line`.
---@param line string
---@param dialect rille.data.Dialect
---@param where string
---@param next_line? fun(): string? Gives further lines, for a quoted cell that goes on.
---@return string[]
function M.split(line, dialect, where, next_line)
  local cells, at, row = {}, 1, { where = where, next_line = next_line, lines = 1, size = #line }
  while #cells < MOST_CELLS do
    at = dialect.is_padded and line:match("^ *()", at) or at
    local quoted
    if line:sub(at, at) == '"' then
      quoted, line, at = quoted_cell(line, at, row)
    end
    local separator_at = dialect.separator and line:find(dialect.separator, at, true)
    local bare = line:sub(at, separator_at and separator_at - 1 or text_file.line_length(line))
    if quoted and bare:find("[^ ]") then
      errors.fail('%s: text follows the quote that closes cell %d; within quotes, write " as ""',
        where, #cells + 1)
    end
    cells[#cells + 1] = quoted or dialect.is_padded and trim_end(bare) or bare
    if not separator_at then
      return cells
    end
    at = separator_at + #dialect.separator
  end
  error(errors.new(1, ("%s: the row has more than the limit of %d cells"):format(where,
    MOST_CELLS)))
end

return M
