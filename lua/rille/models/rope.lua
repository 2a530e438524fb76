local Config = require("rille.models.config")
local json = require("rille.json")

--- The frequencies of rotary positions, under each kind of scaling.
---@class rille.models.rope
local M = {}

---@class rille.Rope
---@field frequencies number[] Radians a position, for each pair.
---@field scale number|number[] Multiplies cos and sin.
---@field context integer The most positions that the model is meant for.
---@field axes? integer[] What turns each pair in an image: 0 for time, 1 for rows, 2 for columns.
---@field long? { frequencies: number[], context: integer } LongRoPE's other set.

---@class rille.RopeTraits
---@field is_partial? boolean The family heeds partial_rotary_factor.
---@field kinds? table<string, string> The family's own names for kinds.
---@field other_keys? string Those that the family reads itself, or that mean nothing for text.
---@field settings? rille.Config|false In place of rope_scaling or rope_parameters; false for none.
---@field theta? number In place of the config's rope_theta.

local MOST_POSITIONS = 1 << 30

local function clamp(x)
  return math.max(0, math.min(1, x))
end

--- Each kind lists the keys that it reads, and gives a function from a frequency and its number,
--- from 0, to the share of it that is kept unscaled. It may also give a factor and a scale.
---@type table<string, { keys: string, read: function }>
local KINDS = {
  default = { keys = "", read = function() return function() return 1 end, 1 end },
  linear = {
    keys = "factor",
    read = function(rope) return function() return 0 end, rope:number("factor") end,
  },
}

KINDS.llama3 = {
  keys = "factor low_freq_factor high_freq_factor",
  read = function(rope, facts)
    local low, high = rope:number("low_freq_factor"), rope:number("high_freq_factor")
    if high <= low then
      rope:refuse("high_freq_factor", "it must be above low_freq_factor")
    end
    return function(frequency)
      return clamp((facts.original * frequency / (2 * math.pi) - low) / (high - low))
    end, rope:number("factor")
  end,
}

local function yarn_scale(rope, factor)
  local function gain(key)
    return factor <= 1 and 1 or 0.1 * (key and rope:number(key) or 1) * math.log(factor) + 1
  end
  local has_both = (rope:get("mscale") or 0) ~= 0 and (rope:get("mscale_all_dim") or 0) ~= 0
  return rope:number("attention_factor",
    has_both and gain("mscale") / gain("mscale_all_dim") or gain())
end

KINDS.yarn = { -- arXiv:2309.00071
  keys = "factor attention_factor beta_fast beta_slow truncate mscale mscale_all_dim",
  read = function(rope, facts)
    local function pair_that_turns(times)
      return facts.width / 2 * math.log(facts.original / (2 * math.pi * times), facts.theta)
    end
    local low = pair_that_turns(rope:number("beta_fast", 32))
    local high = pair_that_turns(rope:number("beta_slow", 1))
    if rope:flag("truncate", true) then
      low, high = math.floor(low), math.ceil(high)
    end
    low, high = math.max(low, 0), math.min(high, facts.width - 1)
    high = high == low and high + 0.001 or high
    local factor = rope:number("factor", facts.context / facts.original)
    return function(_, pair) return 1 - clamp((pair - low) / (high - low)) end, factor,
      yarn_scale(rope, factor)
  end,
}

--- The short factors are those of a sequence that fits the original length.
KINDS.longrope = { -- arXiv:2402.13753
  keys = "factor attention_factor short_factor long_factor",
  read = function(rope, facts)
    local factor = rope:number("factor", facts.context / facts.original)
    local scale = math.sqrt(1 + math.log(math.max(factor, 1), facts.original))
    return function() return 1 end, 1, rope:number("attention_factor", scale)
  end,
}

local function divided_by(rope, key, frequencies)
  local factors, results = rope:get(key), {}
  for pair, frequency in ipairs(frequencies) do
    local factor = json.is_array(factors) and #factors == #frequencies and factors[pair]
    if type(factor) ~= "number" or factor <= 0 then
      rope:refuse(key, ("it must be a list of %d numbers above 0"):format(#frequencies))
    end
    results[pair] = frequency / factor
  end
  return results
end

local ALWAYS_READ = "rope_type type rope_theta original_max_position_embeddings"
  .. " partial_rotary_factor"

local function kind_of(rope, traits)
  local key = rope:get("rope_type") ~= nil and "rope_type" or "type"
  local name = rope:get(key) or "default"
  name = (traits.kinds or {})[name] or name
  local kind = KINDS[name]
    or rope:refuse(key, "rille has the RoPE kinds default, linear, llama3, longrope and yarn")
  local read = (" %s %s %s "):format(ALWAYS_READ, kind.keys, traits.other_keys or "")
  for _, each in ipairs(json.keys(rope.values)) do
    if not read:find(" " .. each .. " ", 1, true) and rope:get(each) ~= nil then
      rope:refuse(each, ("RoPE of the kind %s has no such setting"):format(name))
    end
  end
  return kind
end

--- How many of a head's entries are turned.
local function turned_width(config, rope, width, traits)
  local key = "partial_rotary_factor"
  for _, holder in ipairs(traits.is_partial and {} or { config, rope }) do
    if holder:number(key, 1) ~= 1 then
      holder:refuse(key, "this family turns whole heads")
    end
  end
  local holder = rope:get(key) ~= nil and rope or config
  local turned = math.floor(width * holder:number(key, 1))
  if turned > width or turned < 2 or turned % 2 ~= 0 then
    holder:refuse(key, ("it must take an even part of a head's %d entries"):format(width))
  end
  return turned
end

--- Reads a model's rotary settings, in the old spelling or the new. A kind or key that would have
--- to be ignored refuses the model.
---@param config rille.Config
---@param width integer Of a head.
---@param traits? rille.RopeTraits
---@return rille.Rope
function M.read(config, width, traits)
  traits = traits or {}
  local rope = traits.settings
  if rope == nil then
    rope = config:object("rope_scaling") or config:object("rope_parameters")
  end
  rope = rope or Config.new(json.object(), config.path)
  local kind = kind_of(rope, traits)
  local context = config:size("max_position_embeddings", 2048, MOST_POSITIONS)
  local facts = { width = turned_width(config, rope, width, traits), context = context }
  facts.theta = rope:number("rope_theta", traits.theta or config:number("rope_theta", 10000))
  if facts.theta <= 1 then
    local holder = rope:get("rope_theta") ~= nil and rope or config
    holder:refuse("rope_theta", "the base of the rotary angles must be above 1")
  end
  facts.original = config:size("original_max_position_embeddings",
    rope:size("original_max_position_embeddings", context, MOST_POSITIONS), MOST_POSITIONS)
  local kept_share, factor, scale = kind.read(rope, facts)
  local frequencies = {}
  for pair = 0, facts.width // 2 - 1 do
    local frequency = facts.theta ^ (-2 * pair / facts.width)
    local kept = kept_share(frequency, pair)
    frequencies[pair + 1] = kept * frequency + (1 - kept) * frequency / factor
  end
  if kind == KINDS.longrope then
    return { frequencies = divided_by(rope, "short_factor", frequencies), scale = scale,
      context = math.min(facts.original, context),
      long = { frequencies = divided_by(rope, "long_factor", frequencies), context = context } }
  end
  local stretched = kind == KINDS.llama3 and 0
    or math.min((facts.original + 0.0) * factor, MOST_POSITIONS)
  context = math.max(context, math.floor(stretched))
  return { frequencies = frequencies, scale = scale or 1, context = context }
end

--- Two sets of angles side by side, of which each layer takes one. The first has the context.
---@param first rille.Rope
---@param second rille.Rope
---@return rille.Rope
function M.join(first, second)
  local frequencies, scales = {}, {}
  for _, rope in ipairs({ first, second }) do
    for _, frequency in ipairs(rope.frequencies) do
      frequencies[#frequencies + 1], scales[#scales + 1] = frequency, rope.scale
    end
  end
  return { frequencies = frequencies, context = first.context,
    scale = first.scale == second.scale and first.scale or scales }
end

return M
