local errors = require("rille.errors")
local fs = require("rille.fs")
local host = require("rille.host.tensor")
local json = require("rille.json")
local moves = require("rille.ranks.moves")
local ops = require("rille.tensor.ops")
local plural = require("rille.plural")
local shapes = require("rille.tensor.shapes")
local shares = require("rille.ranks.shares")
local tensor = require("rille.tensor")

--- Reading and writing safetensors files.
---@class rille.safetensors
local M = {}

local LONGEST_HEADER = 100000000

--- The size of each of the format's types that rille has too, under the same name in lower case.
local READABLE = { BOOL = 1, U8 = 1, I8 = 1, I16 = 2, F16 = 2, BF16 = 2, I32 = 4, F32 = 4, I64 = 8 }
local UNREADABLE = { F8_E4M3 = 1, F8_E5M2 = 1, F8_E8M0 = 1, U16 = 2, U32 = 4, U64 = 8, F64 = 8 }

local MOST_AXES, MOST_ELEMENTS = 8, 1 << 40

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

--- Closes the file, as the end of a `<close>` variable does.
function File:close()
  local _ <close> = self.handle
end

File.__close = File.close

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
  local is_whole = json.is_object(entry) and type(entry.dtype) == "string"
    and is_list_of_sizes(entry.shape) and is_list_of_sizes(entry.data_offsets)
  if not is_whole or #entry.data_offsets ~= 2 then
    errors.fail("%s: %s needs a dtype, a shape and two data_offsets", path, name)
  end
  local bytes = READABLE[entry.dtype] or UNREADABLE[entry.dtype]
    or errors.fail("%s: %s has the unknown dtype %s", path, name, entry.dtype)
  local bound = 1.0 -- a float cannot wrap round
  for _, size in ipairs(entry.shape) do
    bytes, bound = bytes * size, bound * math.max(1, size)
  end
  if #entry.shape > MOST_AXES or bound > MOST_ELEMENTS then
    errors.fail("%s: %s has over %d axes or 2^40 elements", path, name, MOST_AXES)
  elseif entry.data_offsets[2] - entry.data_offsets[1] ~= bytes then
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
    errors.fail("%s: the file is cut off at %d of %d bytes of data; download or copy it again",
      path, available, reached)
  elseif reached < available then
    errors.fail("%s: %s the last tensor", path,
      plural(available - reached, "byte follows", "bytes follow"))
  end
  return names
end

local function check_metadata(path, metadata)
  local is_text = json.is_object(metadata)
  for _, value in pairs(is_text and metadata or {}) do
    is_text = is_text and type(value) == "string"
  end
  if not is_text and metadata ~= nil and metadata ~= json.null then
    errors.fail("%s: __metadata__ must map names to strings", path)
  end
end

local function read_header(path, handle)
  local lead, problem = handle:read(9)
  local size = problem and errors.fail("%s: %s", path, problem) or fs.size(path)
  lead = lead or ""
  if lead == "version h" then
    errors.fail("%s: this is a Git LFS pointer, not the weights; run git lfs pull", path)
  elseif #lead < 9 then
    errors.fail("%s: the file is cut off: it has only %s", path, plural(size, "byte"))
  end
  local length = string.unpack("<i8", lead)
  if lead:sub(9) ~= "{" or length < 2 or length > LONGEST_HEADER then
    errors.fail("%s: not a safetensors file, or its header is over %d bytes", path, LONGEST_HEADER)
  elseif 8 + length > size then
    errors.fail("%s: the file is cut off in its header; download or copy it again", path)
  end
  local entries = json.decode("{" .. handle:read(length - 1), path)
  check_metadata(path, entries.__metadata__)
  entries.__metadata__ = nil
  return entries, 8 + length, size
end

--- Opens a file and checks its header. The result can be a `<close>` variable.
---@param path string
---@return rille.safetensors.File
function M.open(path)
  local handle, problem = io.open(fs.check_ordinary(path), "rb")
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

---@return rille.Tensor
local function read_next(file, entry, shape, device)
  local result = tensor.empty(shape, { dtype = entry.dtype:lower(), device = device })
  local ok, problem = host.read(result, file.handle)
  if not ok then
    errors.fail("%s: %s", file.path, problem)
  end
  return result
end

--- Reads a tensor in the dtype that it is stored in.
---@param name string
---@return rille.Tensor
function File:read(name)
  local entry = seek(self, name)
  return read_next(self, entry, entry.shape)
end

--- Reads adjacent elements of a tensor, in the dtype that it is stored in. 8-bit floats come as
--- their codes, in u8.
---@param name string
---@param skipped integer The elements before them.
---@param shape integer[] What they are to have.
---@return rille.Tensor
function File:read_part(name, skipped, shape)
  local entry = self.entries[name]
  if entry and entry.dtype:find("^F8") then
    self.handle:seek("set", self.start + entry.data_offsets[1] + skipped)
    return read_next(self, { dtype = "U8" }, shape)
  end
  self.handle:seek("cur", skipped * READABLE[seek(self, name).dtype])
  return read_next(self, entry, shape)
end

--- Calls `action` on views of a tensor's rows, few enough that a converted copy stays in cache.
local function by_rows(whole, action)
  local rows = whole:dim() == 0 and whole:detach():unsqueeze(1) or whole:detach()
  local count = rows:dim() > 2 and rows:numel() > #rows << 19 and 1
    or 32 * math.max(1, (1 << 14) * #rows // math.max(1, rows:numel()))
  for first = 1, #rows, count do
    local _ <close> = tensor.scope()
    action(rows:narrow(1, first, math.min(count, #rows - first + 1)))
  end
end

--- Reads a tensor into one of the same shape, converting its dtype and layout. Into one that is
--- divided among ranks, it reads only the rows that this rank needs.
---@param name string
---@param target rille.Tensor
function File:read_into(name, target)
  local entry, shape = seek(self, name), shares.whole_shape(target)
  if not shapes.same(entry.shape, shape) then
    errors.fail("%s: %s is %s, where the model needs %s", self.path, name, shapes.text(entry.shape),
      shapes.text(shape))
  elseif target.share then
    local row_bytes = (entry.data_offsets[2] - entry.data_offsets[1]) // shape[1]
    return shares.fill(target, function(first, count)
      self.handle:seek("set", self.start + entry.data_offsets[1] + (first - 1) * row_bytes)
      return read_next(self, entry, { count, table.unpack(shape, 2) }, target.device)
    end)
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

---@class rille.safetensors.Source
---@field name string
---@field tensor? rille.Tensor If it is divided among ranks, the whole of it is stored.
---@field dtype? rille.Dtype What it is stored as, if not its own.
---@field values? fun(): rille.Tensor In place of `tensor`: is called when their turn comes.
---@field shape? integer[] Goes with `values`, as `dtype` does.

local function stored_dtype(source)
  return tostring(source.dtype or source.tensor.dtype):upper()
end

--- The sources in the order of their data: wider types first, so that every tensor is aligned.
---@return rille.safetensors.Source[]
local function in_order(path, tensors)
  local by_width, is_taken = { {}, {}, [4] = {}, [8] = {} }, { __metadata__ = true }
  for _, key in ipairs(json.keys(tensors)) do
    local source = type(key) == "string" and { name = key, tensor = tensors[key] } or tensors[key]
    if type(source) ~= "table" or type(source.name) ~= "string"
      or not (source.values or tensor.is_tensor(source.tensor))
      or not READABLE[stored_dtype(source)] then
      shapes.fail("%s: entry %s needs a name, a tensor and a dtype of rille's", path, key)
    elseif is_taken[source.name] then
      shapes.fail("%s: the name %s is used twice", path, source.name)
    end
    is_taken[source.name] = true
    table.insert(by_width[READABLE[stored_dtype(source)]], source)
  end
  local sources = {}
  for _, width in ipairs({ 8, 4, 2, 1 }) do
    table.move(by_width[width], 1, #by_width[width], #sources + 1, sources)
  end
  return sources
end

local function header_of(sources)
  local header, reached = json.object({ __metadata__ = { format = "pt" } }), 0
  for _, source in ipairs(sources) do
    local dtype, shape = stored_dtype(source), source.shape or shares.whole_shape(source.tensor)
    local offsets = { reached, reached + READABLE[dtype] * shares.elements(shape) }
    header[source.name] = { dtype = dtype, shape = shape, data_offsets = offsets }
    reached = offsets[2]
  end
  local text = json.encode(header)
  return string.pack("<s8", text .. (" "):rep((8 - #text) % 8))
end

--- Writes a file, which is whole or as it was before.
---@param path string
---@param tensors table<string, rille.Tensor>|rille.safetensors.Source[] By name, or a list.
function M.write(path, tensors)
  if type(path) ~= "string" or type(tensors) ~= "table" then
    shapes.fail("safetensors.write: give a path, and then a table of tensors by name")
  end
  local sources, partial = in_order(path, tensors), path .. ".partial"
  local _ <close> = setmetatable({}, { __close = function() os.remove(partial) end })
  local function check(ok, problem)
    return ok or errors.fail("cannot write %s: %s", path, problem:match("[^:]*$"):match("%S.*"))
  end
  fs.make_folder(fs.parent(path))
  local file <close> = check(io.open(partial, "wb"))
  check(file:write(header_of(sources)))
  for _, source in ipairs(sources) do
    local _ <close> = tensor.scope()
    by_rows(source.values and source.values() or moves.whole(source.tensor), function(rows)
      check(host.write(rows:to(stored_dtype(source):lower()):contiguous(), file))
    end)
  end
  check(file:close())
  fs.sync(partial)
  fs.rename(partial, path)
end

return M
