local errors = require("rille.errors")

--- Rows as 8-bit floats (e4m3), with one f32 scale for every 128 channels. The codes are u8.
---@class rille.tensor.fp8
local M = { GROUP = 128 }

local LARGEST, LEAST_MAGNITUDE = 448, 1e-4
local SIGN, NOT_A_NUMBER, BINADES = 128, 127, 15

--- The distance between the values of a binade. Subnormals share that of the first.
local function spacing(binade)
  return 2.0 ^ (binade - 9)
end

local VALUES, SPACINGS = {}, {}
for code = 0, SIGN - 1 do
  local binade = math.max(code // 8 - 1, 0)
  local value = code == NOT_A_NUMBER and 0 / 0 or (code - 8 * binade) * spacing(binade)
  VALUES[code + 1], VALUES[SIGN + code + 1] = value, -value
  SPACINGS[binade + 1] = spacing(binade)
end

local function look_up(list, index)
  return rille.tensor(list, { device = index.device }):gather(1, index:reshape(index:numel()))
    :reshape(index.shape)
end

local function grouped(x)
  return x:reshape(x:size(1), x:size(2) // M.GROUP, M.GROUP)
end

--- Scales each group so that its largest magnitude is 448, and rounds to the nearest, ties to even.
---@param x rille.Tensor [T, H]
---@return rille.Tensor codes [T, H]
---@return rille.Tensor scales [T, H / 128]
function M.encode(x)
  if x:dim() ~= 2 or x:size(2) % M.GROUP ~= 0 then
    errors.fail("FP8 needs rows of a multiple of %d channels, not %d", M.GROUP, x:size(-1))
  end
  local scope <close> = rille.scope()
  local groups = grouped(x:detach():to("f32"))
  local magnitudes = groups:abs()
  local largest = magnitudes:max(3, true):maximum(LEAST_MAGNITUDE)
  magnitudes = magnitudes * (LARGEST / largest)
  -- Where the logarithm rounds across a power of two, both binades give that power's code.
  local binade = (magnitudes:maximum(2 ^ -6):log() * (1 / math.log(2)) + 6):to("i32")
    :maximum(0):minimum(BINADES - 1)
  local codes = (magnitudes / look_up(SPACINGS, binade)):round() + binade * 8
  codes = codes:where(magnitudes:isfinite(), NOT_A_NUMBER) + groups:lt(0) * SIGN
  return scope:keep(codes:to("u8"):reshape(x.shape)), scope:keep(largest:squeeze(3) / LARGEST)
end

--- What codes stand for, before any scale, as f32.
---@param codes rille.Tensor
---@return rille.Tensor
function M.values(codes)
  return look_up(VALUES, codes)
end

--- The rows that codes and scales stand for, as bf16.
---@param codes rille.Tensor [T, H]
---@param scales rille.Tensor [T, H / 128]
---@return rille.Tensor
function M.decode(codes, scales)
  local scope <close> = rille.scope()
  local values = grouped(M.values(codes)) * scales:unsqueeze(3)
  return scope:keep(values:to("bf16"):reshape(codes.shape))
end

return M
