local Config = require("rille.models.config")
local errors = require("rille.errors")
local host = require("rille.host.tensor")
local ops = require("rille.tensor.ops")
local shapes = require("rille.tensor.shapes")
local shares = require("rille.ranks.shares")
local tensor = require("rille.tensor")

--- Weights that files hold in another shape or type than the model does: stacks of experts, and
--- quantised matrices.
---@class rille.models.stored
local M = {}

--- A stack of `weight.stack` matrices or biases is stored as one tensor with an axis more, unless:
---@class rille.StoredForm
---@field parts? string[] Each expert's matrix may be these blocks' weights, and is saved so.
---@field is_turned? boolean The matrices are stored as [in, out].

--- The tensors of a model's files.
---@class rille.StoredWeights
---@field folder string
---@field file_of table<string, rille.safetensors.File>
---@field quantization? rille.Quantization
---@field is_used table<string, boolean> The tensors that `find` has had a use for.
local Stored = {}
Stored.__index = Stored

--- Some rows of a weight, and how to read them.
---@class rille.StoredPiece
---@field first integer
---@field count integer
---@field read fun(first: integer, count: integer): rille.Tensor From 1, within the piece.

--- The weights in some open files.
---@param folder string
---@param file_of table<string, rille.safetensors.File> By tensor.
---@return rille.StoredWeights
function M.new(folder, file_of)
  return setmetatable({ folder = folder, file_of = file_of, is_used = {} }, Stored)
end

--- The file that has a tensor, which must have this shape.
---@private
---@return rille.safetensors.File
function Stored:claim(name, shape, dtype)
  local file = self.file_of[name] or errors.fail("%s: the weight %s is missing", self.folder, name)
  local entry = file.entries[name]
  if shape and not shapes.same(entry.shape, shape) then
    errors.fail("%s: %s is %s, where the model needs %s", file.path, name, shapes.text(entry.shape),
      shapes.text(shape))
  elseif dtype and entry.dtype ~= dtype then
    errors.fail("%s: %s is %s, where the model needs %s", file.path, name, entry.dtype, dtype)
  end
  self.is_used[name] = true
  return file
end

local function is_fp8(file, name)
  return file ~= nil and file.entries[name].dtype:find("^F8") ~= nil
end

--- Reads rows of a matrix, or of the stack's matrix `index`, from 0.
---@alias rille.RowReader fun(index: integer, first: integer, count: integer): rille.Tensor

---@private
---@return rille.RowReader
function Stored:fp8_reader(name, shape)
  local quantized, scales_name = require("rille.models.quantized"), name .. "_scale_inv"
  local file, rows, columns = self:claim(name, shape, "F8_E4M3"), shape[#shape - 1], shape[#shape]
  local path = self.folder .. "/config.json"
  self.quantization = self.quantization or quantized.read(Config.read(path))
    or errors.fail("%s: %s is FP8, but config.json has no quantization_config", file.path, name)
  local block = self.quantization.block or { rows, columns }
  local like = quantized.scales_shape(shape, block)
  local scales = self:claim(scales_name)
  local is_scalar = #shape == 2 and not self.quantization.block
    and #scales.entries[scales_name].shape == 0
  self:claim(scales_name, not is_scalar and like or nil)
  local down, across = like[#like - 1], like[#like]
  self.is_used[name:gsub("weight$", "activation_scale")] = true -- activations are not quantised
  return function(index, first, count)
    return quantized.from_fp8(file:read_part(name, (index * rows + first - 1) * columns,
      { count, columns }), first, scales:read_part(scales_name, index * down * across,
      { down, across }), block)
  end
end

---@private
---@return rille.RowReader
function Stored:mxfp4_reader(name, count, rows, columns)
  local across = columns // 32
  if columns % 32 ~= 0 then
    errors.fail("%s: %s has %d inputs, and MXFP4 needs a multiple of 32", self.folder, name,
      columns)
  end
  local blocks = self:claim(name .. "_blocks", { count, rows, across, 16 }, "U8")
  local scales = self:claim(name .. "_scales", { count, rows, across }, "U8")
  return function(index, first, wanted)
    local before = (index * rows + first - 1) * across
    return require("rille.models.quantized").from_mxfp4(
      blocks:read_part(name .. "_blocks", before * 16, { wanted, across, 16 }),
      scales:read_part(name .. "_scales", before, { wanted, across }))
  end
end

--- `row_shape` is that of a row: empty for a bias.
---@private
---@return rille.RowReader
function Stored:reader(name, shape, row_shape)
  if row_shape[1] and is_fp8(self.file_of[name], name) then
    return self:fp8_reader(name, shape)
  end
  local file, rows = self:claim(name, shape), shape[#shape - #row_shape]
  return function(index, first, count)
    return file:read_part(name, (index * rows + first - 1) * (row_shape[1] or 1),
      { count, row_shape[1] })
  end
end

---@private
---@return rille.RowReader
function Stored:stack_reader(weight, rows, columns)
  local name, count = weight.name, weight.stack
  if columns and self.file_of[name .. "_blocks"] then
    return self:mxfp4_reader(name, count, rows, columns)
  elseif not weight.form.is_turned then
    return self:reader(name, { count, rows, columns }, { columns })
  end
  local read = self:reader(name, { count, columns, rows }, { rows })
  return function(index, first, wanted)
    return read(index, 1, columns):transpose():narrow(1, first, wanted)
  end
end

local function part_name(weight, index, part)
  return ("%s%d.%s.weight"):format(weight.name:match("^(.*%.)"), index, part)
end

--- Finds and checks what a weight is read from. Gives nil if that is a plain tensor of its name.
---@param weight rille.Tensor
---@param shape integer[] Of the whole weight.
---@return rille.StoredPiece[]?
function Stored:find(weight, shape)
  local name, pieces = weight.name, {}
  local function add(count, read, index)
    pieces[#pieces + 1] = { first = #pieces * count + 1, count = count,
      read = function(...) return read(index, ...) end }
  end
  if not weight.stack then
    if #shape ~= 2 or not is_fp8(self.file_of[name], name) then
      self:claim(name, shape)
      return nil
    end
    add(shape[1], self:fp8_reader(name, shape), 0)
    return pieces
  end
  local rows, columns = shape[1] // weight.stack, shape[2]
  local parts = not (self.file_of[name] or self.file_of[name .. "_blocks"]) and weight.form.parts
  local read = not parts and self:stack_reader(weight, rows, columns)
  for index = 0, weight.stack - 1 do
    for _, part in ipairs(parts or {}) do
      add(rows // #parts,
        self:reader(part_name(weight, index, part), { rows // #parts, columns }, { columns }), 0)
    end
    if read then
      add(rows, read, index)
    end
  end
  return pieces
end

local MOST_AT_ONCE = 1 << 24

--- Reads rows of a weight, from `first` on, and no others.
---@param pieces rille.StoredPiece[]
---@param first integer
---@param count integer
---@param take fun(rows: rille.Tensor, done: integer) Gets them a few at a time, in order.
---@param width integer The elements in a row.
function M.read_rows(pieces, first, count, width, take)
  local done = 0
  while done < count do
    local _ <close> = tensor.scope()
    local piece = pieces[(first + done - 1) // pieces[1].count + 1]
    local from = first + done - piece.first + 1
    local wanted = math.min(count - done, piece.count - from + 1, MOST_AT_ONCE // width + 1)
    take(piece.read(from, wanted), done)
    done = done + wanted
  end
end

--- Fills a weight, or this rank's share of it, from its pieces.
---@param pieces rille.StoredPiece[]
---@param weight rille.Tensor
function M.read_into(pieces, weight)
  local width = shares.whole_shape(weight)[2]
  shares.fill(weight, function(first, count)
    local rows = tensor.empty({ count, width }, { device = weight.device })
    M.read_rows(pieces, first, count, width or 1, function(some, done)
      ops.copy(rows:narrow(1, done + 1, #some), some:to(weight.device))
    end)
    return rows
  end)
end

--- Adds to a file's entries those that hold a weight.
---@param entries rille.safetensors.Source[]
---@param weight rille.Tensor
---@param values_of fun(weight: rille.Tensor): rille.Tensor Gives the whole, when it is written.
---@param dtype rille.Dtype
function M.add_entries(entries, weight, values_of, dtype)
  local function add(name, shape, view_of)
    entries[#entries + 1] = { name = name, shape = shape, dtype = dtype,
      values = function() return view_of(values_of(weight):detach(), shape) end }
  end
  local whole = shares.whole_shape(weight)
  if not weight.stack then
    return add(weight.name, whole, function(values) return values end)
  end
  local count, parts, columns = weight.stack, weight.form.parts, whole[2]
  local rows = whole[1] // count
  if not columns then
    return add(weight.name, { count, rows }, host.reshape)
  elseif not parts then
    return add(weight.name, { count, columns, rows }, function(values, shape)
      return host.view(values, shape, { rows * columns, 1, columns })
    end)
  end
  for place = 0, count * #parts - 1 do
    add(part_name(weight, place // #parts, parts[place % #parts + 1]), { rows // #parts, columns },
      function(values, shape) return values:narrow(1, place * shape[1] + 1, shape[1]) end)
  end
end

return M
