local Config = require("rille.models.config")
local errors = require("rille.errors")
local file = require("rille.images.file")
local fs = require("rille.fs")
local json = require("rille.json")
local tensor = require("rille.tensor")

--- An image in a prompt. It is plain data, so it can be sent to another rank or saved.
---@class rille.Image
---@field bytes string The file.
---@field path? string
---@field name string For messages.
---@field rows integer Of cells. Each cell is one token.
---@field columns integer
---@field digest integer Equal only for the same file at the same size.
---@field token integer The id that stands for each cell.
---@field first? integer How many tokens come before its first.

--- How a model sizes images, cuts them into patches and marks them in a prompt.
---@class rille.ImageProcessor
---@field patch integer A patch's side, in pixels.
---@field merge integer A cell's side, in patches.
---@field frames integer A still image is repeated this many times.
---@field min_pixels number
---@field max_pixels number
---@field mean number[] Of each channel, on a scale of 0 to 255.
---@field deviation number[]
---@field token integer
---@field marker integer[] The ids that stand for an image until its size is known.
local Processor = {}
Processor.__index = Processor

local MOST_ASPECT, LARGEST_MINIMUM = 200, 1 << 24
local DEFAULTS = {
  image_mean = { 0.48145466, 0.4578275, 0.40821073 },
  image_std = { 0.26862954, 0.26130258, 0.27577711 },
}

--- transformers 5 keeps the settings inside the processor's file.
local function settings_in(folder)
  local newer, older = folder .. "/processor_config.json", folder .. "/preprocessor_config.json"
  local settings = fs.exists(newer) and Config.read(newer):object("image_processor")
    or fs.exists(older) and Config.read(older) or Config.new(json.object(), older)
  for _, key in ipairs({ "do_resize", "do_convert_rgb", "do_rescale", "do_normalize" }) do
    if not settings:flag(key, true) then
      settings:refuse(key, "rille always does that")
    end
  end
  if settings:number("resample", 3) ~= 3 then
    settings:refuse("resample", "rille resizes with the bicubic filter, which is 3")
  end
  return settings
end

local function channels(settings, key)
  local values, scaled = settings:get(key) or DEFAULTS[key], {}
  for i = 1, 3 do
    local value = json.is_array(values) and values[i] or values
    if type(value) ~= "number" then
      settings:refuse(key, "it must be a number, or a list of three")
    end
    scaled[i] = value / settings:number("rescale_factor", 1 / 255)
  end
  return scaled
end

--- The processor of the model whose config.json this is, if it has a vision tower.
---@param config rille.Config
---@return rille.ImageProcessor?
function Processor.read(config)
  local vision = config:get("model_type") == "qwen2_5_vl" and config:object("vision_config")
  if not vision then
    return nil
  end
  local settings = settings_in(fs.parent(config.path))
  local function area(key, other_key, default)
    local size = settings:object("size")
    return settings:number(key, size and size:number(other_key, size:number(key, default))
      or default)
  end
  local function id(key, default)
    return (config:ids(key) or { default })[1] or config:refuse(key, "it must be a token id")
  end
  local least = area("min_pixels", "shortest_edge", 56 * 56)
  if least > LARGEST_MINIMUM then -- every image would be blown up to it
    errors.fail("%s: the least area of an image is over the limit of %d pixels", settings.path,
      LARGEST_MINIMUM)
  end
  local token = id("image_token_id", 151655)
  return setmetatable({
    patch = vision:size("patch_size", 14, 256), merge = vision:size("spatial_merge_size", 2, 16),
    frames = vision:size("temporal_patch_size", 2, 16),
    min_pixels = least, max_pixels = area("max_pixels", "longest_edge", 28 * 28 * 1280),
    mean = channels(settings, "image_mean"), deviation = channels(settings, "image_std"),
    token = token,
    marker = { id("vision_start_token_id", 151652), token, id("vision_end_token_id", 151653) },
  }, Processor)
end

--- The processor of the model in a folder, which need hold no weights.
---@param folder string
---@return rille.ImageProcessor?
function Processor.in_folder(folder)
  local path = folder .. "/config.json"
  return fs.exists(path) and Processor.read(Config.read(path)) or nil
end

local function round_to_even(x)
  local nearest = math.floor(x + 0.5)
  return nearest - x == 0.5 and nearest - nearest % 2 or nearest
end

--- The rows and columns of cells that keep an image's shape best, within the limits on its area.
---@param height integer
---@param width integer
---@param limits { min_pixels?: number, max_pixels?: number } In place of the model's.
---@return integer, integer
function Processor:grid(height, width, limits)
  local cell = self.patch * self.merge
  local most = limits.max_pixels or math.max(self.max_pixels, limits.min_pixels or 0)
  local least = limits.min_pixels or math.min(self.min_pixels, most)
  local rows, columns = round_to_even(height / cell), round_to_even(width / cell)
  if rows * columns * cell * cell > most then
    local shrink = math.sqrt(height * width / most)
    return math.max(1, math.floor(height / shrink / cell)),
      math.max(1, math.floor(width / shrink / cell))
  elseif rows * columns * cell * cell < least then
    local grow = math.sqrt(least / (height * width))
    return math.ceil(height * grow / cell), math.ceil(width * grow / cell)
  end
  return rows, columns
end

--- Reads an image's file and header. It is decoded only when the model needs it.
---@param source any As `rille.images.file` takes it.
---@param folder string
---@param where string
---@param limits { min_pixels?: number, max_pixels?: number }
---@return rille.Image
function Processor:open(source, folder, where, limits)
  local bytes, path = file.fetch(source, folder, where)
  local name = ("%s: the image%s"):format(where, path and " " .. path or "")
  local height, width = file.size(bytes, name)
  if math.max(height, width) > MOST_ASPECT * math.min(height, width) then
    errors.fail("%s has %d x %d pixels; one side may be at most %d times the other", name, width,
      height, MOST_ASPECT)
  end
  local rows, columns = self:grid(height, width, limits)
  return { bytes = bytes, path = path, name = name, rows = rows, columns = columns,
    token = self.token, digest = require("rille.host.rows").mix(rows << 32 | columns, bytes) }
end

--- An image's normalised patches, cell by cell. A row is ordered by channel, frame, y and x.
---@param image rille.Image
---@param device string
---@return rille.Tensor patches
function Processor:patches(image, device)
  local scope <close> = tensor.scope()
  local rows, columns, merge, patch = image.rows, image.columns, self.merge, self.patch
  local pixels = file.pixels(image.bytes, image.name, rows * merge * patch, columns * merge * patch,
    device):to("f32")
  pixels = (pixels - tensor.tensor(self.mean, { device = device }))
    / tensor.tensor(self.deviation, { device = device })
  local count = rows * columns * merge * merge
  local frame = pixels:reshape(rows, merge, patch, columns, merge, patch, 3)
    :permute(1, 4, 2, 5, 7, 3, 6):reshape(count, 3, 1, patch * patch)
  return scope:keep(frame:expand(count, 3, self.frames, patch * patch):reshape(count, -1))
end

return Processor
