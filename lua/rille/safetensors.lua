local errors = require("rille.errors")
local fs = require("rille.fs")
local host = require("rille.host.tensor")
local json = require("rille.json")
local ops = require("rille.tensor.ops")
local shapes = require("rille.tensor.shapes")
local tensor = require("rille.tensor")

--- Reading and writing safetensors files.
---@class rille.safetensors
local M = {}

local LONGEST_HEADER = 100000000

local BYTES = { BOOL = 1, U8 = 1, I8 = 1, F8_E4M3 = 1, F8_E5M2 = 1, F8_E8M0 = 1, I16 = 2, U16 = 2,
  F16 = 2, BF16 = 2, I32 = 4, U32 = 4, F32 = 4, I64 = 8, U64 = 8, F64 = 8 }

--- The file's types that are rille's too, under the same names in lower case.
local READABLE = { BOOL = true, U8 = true, I8 = true, I16 = true, I32 = true, I64 = true,
  F16 = true, BF16 = true, F32 = true }

---@class rille.safetensors.Entry
---@field name string
---@field dtype string
---@field shape integer[]
---@field data_offsets integer[]

---@class rille.safetensors.File
---@field path string
---@field names string[] In the order of their data.
---@field entries table<string, rille.safetensors.Entry>
---@field package handle file*
---@field package start integer Where the data begins.
local File = {}
File.__index = File

function File:__close()
  self.handle:close()
end

local function is_list_of_sizes(list)
  if not json.is_array(list) then
    return false
  end
  for _, size in ipairs(list) do
    if math.type(size) ~= "integer" or size < 0 then
      return false
    end
  end
  return true
end

local function check_entry(path, name, entry)
  if not (json.is_object(entry) and is_list_of_sizes(entry.shape)
        and is_list_of_sizes(entry.data_offsets) and #entry.data_offsets == 2) then
    errors.fail("%s: %s needs a dtype, a shape and two data_offsets", path, name)
  elseif not BYTES[entry.dtype] then
    errors.fail("%s: %s has the unknown dtype %s", path, name, json.encode(entry.dtype or json.null))
  end
  local bytes = BYTES[entry.dtype] + 0.0 -- a float cannot wrap round
  for _, size in ipairs(entry.shape) do
    bytes = bytes * size
  end
  if entry.data_offsets[2] - entry.data_offsets[1] ~= bytes then
    errors.fail("%s: %s is %s %s, which its data_offsets do not fit", path, name, entry.dtype,
      shapes.text(entry.shape))
  end
  entry.name = name
end

--- Checks that the tensors cover the data exactly, and gives their names in order.
local function check_layout(path, entries, available)
  local sorted = {}
  for _, name in ipairs(json.keys(entries)) do
    check_entry(path, name, entries[name])
    sorted[#sorted + 1] = entries[name]
  end
  table.sort(sorted, function(a, b)
    local x, y = a.data_offsets, b.data_offsets
    return x[1] < y[1] or x[1] == y[1] and (x[2] < y[2] or x[2] == y[2] and a.name < b.name)
  end)
  local names, reached = {}, 0
  for i, entry in ipairs(sorted) do
    if entry.data_offsets[1] ~= reached then
      errors.fail("%s: %s overlaps the tensor before it, or leaves a gap", path, entry.name)
    end
    names[i], reached = entry.name, entry.data_offsets[2]
  end
  if reached > available then
    errors.fail("%s: the file is cut off: it has %d bytes of data, of %d; download or copy it again",
      path, available, reached)
  elseif reached < available then
    errors.fail("%s: %d bytes follow the last tensor", path, available - reached)
  end
  return names
end

local function read_header(path, handle)
  local size, lead = fs.size(path), handle:read(9) or ""
  if lead == "version h" then
    errors.fail("%s: this is a Git LFS pointer, not the weights; run git lfs pull", path)
  elseif #lead < 9 then
    errors.fail("%s: the file is cut off: it has only %d bytes", path, size)
  end
  local length = string.unpack("<i8", lead)
  if lead:sub(9) ~= "{" or length < 2 or length > LONGEST_HEADER then
    errors.fail("%s: not a safetensors file, or its header is over %d bytes", path, LONGEST_HEADER)
  elseif 8 + length > size then
    errors.fail("%s: the file is cut off in its header; download or copy it again", path)
  end
  local entries = json.decode("{" .. handle:read(length - 1), path)
  entries.__metadata__ = nil
  return entries, 8 + length, size
end

--- Opens a file and checks its header. The result can be a `<close>` variable.
---@param path string
---@return rille.safetensors.File
function M.open(path)
  local handle, problem = io.open(path, "rb")
  if not handle then
    errors.fail("%s", problem)
  end
  local entries, start, size = read_header(path, handle)
  local names = check_layout(path, entries, size - start)
  local file = { path = path, names = names, entries = entries, handle = handle, start = start }
  return setmetatable(file, File)
end

---@param file rille.safetensors.File
---@param name string
---@return rille.safetensors.Entry
local function seek(file, name)
  local entry = file.entries[name] or errors.fail("%s has no tensor %s", file.path, name)
  if not READABLE[entry.dtype] then
    errors.fail("%s: %s is %s, which rille cannot read", file.path, name, entry.dtype)
  end
  file.handle:seek("set", file.start + entry.data_offsets[1])
  return entry
end

local function read_next(file, entry, shape, device)
  local result = tensor.empty(shape, { dtype = entry.dtype:lower(), device = device })
  local ok, problem = host.read(result, file.handle)
  return ok and result or errors.fail("%s: %s", file.path, problem)
end

--- Reads a tensor in the dtype that it is stored in.
---@param name string
---@return rille.Tensor
function File:read(name)
  local entry = seek(self, name)
  return read_next(self, entry, entry.shape)
end

--- Calls `action` on views of a tensor's rows, few enough that a converted copy stays in cache.
local function by_rows(whole, action)
  local rows = whole:dim() == 0 and whole:detach():unsqueeze(1) or whole:detach()
  local count = 32 * math.max(1, (1 << 14) * #rows // math.max(1, rows:numel()))
  for first = 1, #rows, count do
    local _ <close> = tensor.scope()
    action(rows:narrow(1, first, math.min(count, #rows - first + 1)))
  end
end

--- Reads a tensor into one of the same shape, converting its dtype and layout.
---@param name string
---@param target rille.Tensor
function File:read_into(name, target)
  local entry = seek(self, name)
  if not shapes.same(entry.shape, target.shape) then
    errors.fail("%s: %s is %s, where the model needs %s", self.path, name, shapes.text(entry.shape),
      shapes.text(target.shape))
  end
  by_rows(target, function(rows)
    ops.copy(rows, read_next(self, entry, rows.shape, rows.device))
  end)
end

--- Reads all tensors of a file, by name.
---@param path string
---@return table<string, rille.Tensor>
function M.load(path)
  local file <close> = M.open(path)
  local tensors = {}
  for _, name in ipairs(file.names) do
    tensors[name] = file:read(name)
  end
  return tensors
end

local function header_of(entries)
  local header, reached = json.object({ __metadata__ = { format = "pt" } }), 0
  for _, entry in ipairs(entries) do
    local dtype = (entry.dtype or entry.tensor.dtype):upper()
    local stop = reached + BYTES[dtype] * entry.tensor:numel()
    header[entry.name] = { dtype = dtype, shape = entry.tensor.shape, data_offsets = { reached, stop } }
    reached = stop
  end
  local text = json.encode(header)
  return string.pack("<s8", text .. (" "):rep(-#text % 8))
end

--- Writes a file, which is whole or as it was before.
---@param path string
---@param entries { name: string, tensor: rille.Tensor, dtype?: rille.Dtype }[]
function M.write(path, entries)
  local partial = path .. ".partial"
  local _ <close> = setmetatable({}, { __close = function() os.remove(partial) end })
  local function check(ok, problem)
    return ok or errors.fail("%s: %s", path, problem)
  end
  fs.make_folder(fs.parent(path))
  local file = check(io.open(partial, "wb"))
  check(file:write(header_of(entries)))
  for _, entry in ipairs(entries) do
    by_rows(entry.tensor, function(rows)
      check(host.write(rows:to(entry.dtype or rows.dtype):contiguous(), file))
    end)
  end
  check(file:close())
  fs.sync(partial)
  fs.rename(partial, path)
end

return M
