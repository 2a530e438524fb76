local Records = require("rille.observe.records")
local json = require("rille.json")

--- Where two runs' files first differ.
---@class rille.observe.differences
local M = {}

---@class rille.Difference
---@field step integer
---@field place integer Which record of that step it is, from 1.
---@field records table[] Of the two runs. One is missing if its step has no more.
---@field keys string[] The fields that differ.

local function differing_keys(a, b, is_ignored)
  local keys = {}
  for _, key in ipairs(json.keys(a)) do
    local differs = b[key] ~= nil and json.encode(a[key]) ~= json.encode(b[key])
    keys[#keys + 1] = differs and not is_ignored(key, a[key], b[key]) and key or nil
  end
  return keys
end

--- The first pair of records that differ in a field that both have.
---@param paths string[] Two files of JSON lines, ordered by step.
---@param last_step number Later steps are not read.
---@param is_ignored fun(key: string, a: any, b: any): any
---@return rille.Difference?
---@return integer count How many pairs were equal before it.
function M.in_records(paths, last_step, is_ignored)
  local first <close> = Records.open(paths[1])
  local second <close> = Records.open(paths[2])
  local step, place, count = nil, 0, 0
  while true do
    local a, b = first:next(), second:next()
    local earlier = math.min(a and a.step or math.huge, b and b.step or math.huge)
    if not (a or b) or earlier > last_step then
      return nil, count
    end
    step, place = earlier, earlier == step and place + 1 or 1
    a, b = a and a.step == step and a or nil, b and b.step == step and b or nil
    local keys = a and b and differing_keys(a, b, is_ignored)
    if not keys or #keys > 0 then
      return { step = step, place = place, records = { a, b }, keys = keys or {} }, count
    end
    count = count + 1
  end
end

--- Says how the first tensor that differs in two safetensors files does so. Nil if none does.
---@param paths string[]
---@return string?
function M.in_tensor_files(paths)
  local rille, summary = require("rille"), require("rille.observe.tensors").summary
  local first <close> = rille.safetensors.open(paths[1])
  local second <close> = rille.safetensors.open(paths[2])
  if json.encode(first.entries) ~= json.encode(second.entries) then
    return "other names, dtypes or shapes"
  end
  for _, name in ipairs(first.names) do
    local _ <close> = rille.scope()
    local a, b = first:read(name), second:read(name)
    if summary(a).digest ~= summary(b).digest then
      return ("%s: %d of %d elements differ, by up to %g"):format(name, a:ne(b):sum():item(),
        a:numel(), summary((a:to("f32") - b:to("f32")):abs()).max)
    end
  end
end

return M
