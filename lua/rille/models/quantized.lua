local errors = require("rille.errors")
local shapes = require("rille.tensor.shapes")
local tensor = require("rille.tensor")

--- Turns the matrices of FP8 and MXFP4 checkpoints into f32.
---@class rille.models.quantized
local M = {}

--- What a config says of how its weights are quantised. Any other method refuses the model.
---@class rille.Quantization
---@field block? integer[] Of FP8: the rows and columns that share a scale. Without it, all do.

--- Reads a config's `quantization_config`.
---@param config rille.Config
---@return rille.Quantization?
function M.read(config)
  local settings = config:object("quantization_config")
  local method = settings and settings:get("quant_method")
  if not settings or method == "mxfp4" then
    return settings and {}
  elseif method ~= "fp8" then
    errors.fail("%s: the weights are quantised, and not as fp8 or mxfp4; use the model's f32, bf16 "
      .. "or f16 release", config.path)
  elseif (settings:get("fmt") or "e4m3") ~= "e4m3" then
    settings:refuse("fmt", "rille reads e4m3")
  end
  local has_blocks = settings.values.weight_block_size == nil or settings:get("weight_block_size")
  local block = has_blocks and (settings:ids("weight_block_size") or { 128, 128 }) or nil
  if block and not (#block == 2 and block[1] > 0 and block[2] > 0) then
    settings:refuse("weight_block_size", "it must be two sizes")
  end
  return { block = block }
end

--- The value of each code, in one list.
local function look_up(values, codes)
  return tensor.tensor(values, { device = codes.device }):index_select(1, codes:flatten())
end

--- The powers of two that E8M0 codes stand for.
local POWERS = { [256] = 0 / 0 }
for code = 0, 254 do
  POWERS[code + 1] = 2.0 ^ (code - 127)
end

--- The E2M1 values of each byte's low nibble, and of its high one.
local NIBBLES, MAGNITUDES = { {}, {} }, { 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0 }
for byte = 0, 255 do
  for i, nibble in ipairs({ byte & 15, byte >> 4 }) do
    NIBBLES[i][byte + 1] = nibble < 8 and MAGNITUDES[nibble + 1] or -MAGNITUDES[nibble - 7]
  end
end

--- MXFP4: each block is 32 values of 4 bits, times a power of two.
---@param blocks rille.Tensor [rows, columns / 32, 16], u8.
---@param scales rille.Tensor [rows, columns / 32], u8.
---@return rille.Tensor [rows, columns]
function M.from_mxfp4(blocks, scales)
  local values = tensor.empty(blocks:numel(), 2, { device = blocks.device })
  for i, nibbles in ipairs(NIBBLES) do
    values:select(2, i):copy_from(look_up(nibbles, blocks))
  end
  return (values:reshape(-1, 32) * look_up(POWERS, scales):unsqueeze(2)):reshape(#blocks, -1)
end

--- The shape of the scales of an FP8 matrix, or of a stack of them.
---@param shape integer[]
---@param block integer[]
---@return integer[]
function M.scales_shape(shape, block)
  local scales = shapes.from(shape)
  for i = 1, 2 do
    scales[#shape - 2 + i] = -(-shape[#shape - 2 + i] // block[i])
  end
  return scales
end

--- FP8: each block of e4m3 codes has a scale.
---@param codes rille.Tensor [rows, columns], u8: a matrix's rows, from `first` on.
---@param first integer
---@param scales rille.Tensor All of the matrix's: floats, or E8M0 codes.
---@param block integer[]
---@return rille.Tensor
function M.from_fp8(codes, first, scales, block)
  local options = { device = codes.device }
  scales = scales.dtype == "u8" and look_up(POWERS, scales):reshape(scales.shape) or scales
  local by_column = scales:to("f32")
    :index_select(2, tensor.arange(codes:size(2), options) // block[2])
  local rows = (tensor.arange(#codes, options) + (first - 1)) // block[1]
  return require("rille.tensor.fp8").values(codes) * by_column:index_select(1, rows)
end

return M
