local errors = require("rille.errors")
local values = require("rille.comm.values")

--- The dock's messages. A client sends `version, id, verb, arguments...`, and gets either
--- `id, "done", result...` or `id, "failed", text`. Arguments and results are plain data, and cells
--- may hold tensors too. Nothing in them is ever run.
---@class rille.dock.wire
local M = { version = "rille-dock-1", MOST_BYTES = 256 << 20 }

--- A value as bytes. The first string is the value, in which a number stands for each of the
--- others. Those are its long strings, which so are never copied, and its tensors' elements.
---@alias rille.dock.Frames string[]

local LONG_BYTES, MOST_AXES = 1 << 16, 8

local function pack_tensor(value)
  local host, tensor = require("rille.host.tensor"), require("rille.tensor")
  if not tensor.is_tensor(value) then
    errors.fail("only plain data and tensors can go to another process")
  end
  local _ <close> = tensor.scope()
  return { value.dtype, value.shape, host.get_bytes(value:detach():contiguous()) }
end

local function unpack_tensor(packed)
  local host, dtype, shape, bytes = require("rille.host.tensor"), table.unpack(packed, 1, 3)
  local size = require("rille.tensor.widths")[dtype]
  if not size or type(shape) ~= "table" or #shape > MOST_AXES or type(bytes) ~= "string" then
    errors.fail("a tensor needs a dtype, a shape and bytes")
  end
  for axis = 1, #shape do
    if math.type(shape[axis]) ~= "integer" or shape[axis] < 0 then
      errors.fail("a tensor's shape must be a list of sizes")
    end
    size = size * (shape[axis] + 0.0)
  end
  if size ~= #bytes then -- before any memory is taken
    errors.fail("a tensor has %d bytes, and its shape needs %g", #bytes, size)
  end
  local value = host.allocate(shape, dtype, require("rille.device").current())
  host.set_bytes(value, bytes)
  return value
end

--- A value's frames.
---@param value any
---@return rille.dock.Frames
function M.encode(value)
  local frames = { "" }
  local function pack(part)
    if type(part) ~= "string" then
      return pack_tensor(part)
    end
    frames[#frames + 1] = part
    return #frames
  end
  frames[1] = values.encode(value, { pack = pack, long_bytes = LONG_BYTES })
  return frames
end

--- The value of some frames. Its tensors are on the current device.
---@param frames rille.dock.Frames
---@param is_plain? boolean Refuses tensors.
---@return any
function M.decode(frames, is_plain)
  local used = 1
  local function unpack(packed)
    if type(packed) == "table" then
      return is_plain and errors.fail("it holds a tensor outside a cell") or unpack_tensor(packed)
    end
    used = used + 1 -- each once, or a short message could stand for a vast value
    return packed == used and frames[used] or errors.fail("it lacks a part")
  end
  local ok, value = pcall(values.decode, frames[1] or "", unpack)
  if not ok or used < #frames then
    errors.fail("a message of the dock cannot be read: %s",
      ok and "it has a part too many" or value)
  end
  return value
end

--- The bytes in some frames.
---@param frames rille.dock.Frames
---@return integer
function M.size(frames)
  local size = 0
  for _, frame in ipairs(frames) do
    size = size + #frame
  end
  return size
end

--- Refuses a message that is past the limit.
---@param frames rille.dock.Frames
---@return rille.dock.Frames frames
function M.checked(frames)
  if M.size(frames) > M.MOST_BYTES then
    errors.fail("a message of the dock holds at most %d MiB, not %.0f; move fewer rows at once, "
      .. "or give a run's workers smaller tasks with --worker-batch",
      M.MOST_BYTES >> 20, M.size(frames) / 2 ^ 20)
  end
  return frames
end

--- The shard of a row. Each has a run of whole groups, and the last takes the remainder too.
---@param layout { prompts: integer, group_size: integer }
---@param shards integer
---@param index integer
---@return integer
function M.shard_of(layout, shards, index)
  local each = layout.prompts // shards
  return each > 0 and math.min((index - 1) // layout.group_size // each + 1, shards) or shards
end

return M
