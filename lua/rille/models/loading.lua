local Adapter = require("rille.models.adapter")
local Config = require("rille.models.config")
local errors = require("rille.errors")
local files = require("rille.models.files")
local fs = require("rille.fs")
local json = require("rille.json")
local model_files = require("rille.hub.model_files")
local meeting = require("rille.ranks.meeting")
local moves = require("rille.ranks.moves")
local nn = require("rille.nn")
local peft = require("rille.models.peft")
local score_head = require("rille.models.score_head")
local shares = require("rille.ranks.shares")
local tables = require("rille.tables")
local tensor = require("rille.tensor")
local terminal = require("rille.terminal")

--- Builds a model from a folder or the hub, and puts adapters on it.
---@class rille.models.loading
local M = {}

local FAMILIES = require("rille.home") .. "/lua/rille/models/families"

---@param config rille.Config
---@return fun(config: rille.Config): rille.Network
local function family_of(config)
  if config:get("quantization_config") ~= nil then
    require("rille.models.quantized").read(config)
  end
  local names, found = {}, nil
  for _, file in ipairs(fs.list(FAMILIES)) do
    local name = file:match("^(.*)%.lua$")
    names[#names + 1], found = name, name == config:get("model_type") and name or found
  end
  if not found then
    config:refuse("model_type", "the supported architectures are " .. table.concat(names, ", "))
  end
  return (require("rille.models.families." .. found))
end

local function config_in(folder)
  local path = folder .. "/config.json"
  for _, inner in ipairs(fs.exists(path) and {} or { "model", "policy" }) do
    local model = folder .. "/" .. inner
    if fs.exists(model .. "/config.json") or peft.holds_adapter(model) then
      errors.fail("%s is a run or a checkpoint; its model is %s", folder, model)
    end
  end
  return Config.read(path)
end

--- Those that the model cannot draw are left out.
local function stop_ids_of(model)
  local path, ids = model.folder .. "/generation_config.json", {}
  for _, id in ipairs(fs.exists(path) and Config.read(path):ids("eos_token_id")
    or model.config:ids("eos_token_id") or {}) do
    ids[#ids + 1] = id < model.vocabulary and id or nil
  end
  if model.network.stops_at_eos_token and model.tokenizer.eos_id ~= ids[1] then
    ids[#ids + 1] = model.tokenizer.eos_id
  end
  return #ids > 0 and ids or { model.tokenizer.eos_id }
end

--- The dtype of a model's matrices. Only "stored" needs the weights to be at hand.
---@return rille.Dtype
local function matrix_dtype(name, options)
  local dtype = options.dtype or (options.adapter and "stored" or "f32")
  if dtype ~= "f32" and dtype ~= "bf16" and dtype ~= "stored" then
    error(('load: dtype is "f32", "bf16" or "stored", not %s'):format(dtype), 0)
  elseif dtype ~= "f32" and not (options.frozen or options.adapter) then
    error("load: weights that are trained stay f32; give frozen or an adapter", 0)
  elseif dtype == "stored" then
    local folder = require("rille.hub").resolve(name, { offline = options.offline })
    return files.has_bf16_matrices(folder) and "bf16" or "f32"
  end
  return dtype --[[@as rille.Dtype]]
end

--- Where a model's tokenizer is. An adapter's own may have another chat template.
---@param folder string
---@param adapter? string|rille.AdapterSettings
---@return string folder
function M.tokenizer_folder(folder, adapter)
  return type(adapter) == "string" and fs.exists(adapter .. "/tokenizer.json") and adapter or folder
end

--- The tokenizer and the files that go with it.
local function texts_of(folder, adapter)
  local source = M.tokenizer_folder(folder, adapter)
  local tokenizer = require("rille.text.tokenizer").load(source)
  local companions = files.read_companions(source)
  companions["generation_config.json"] = model_files.read_own(folder, "generation_config.json")
  return tokenizer, companions
end

--- A network with shapes but no memory. With a mesh, each weight has the `share` of its rank.
---@param config rille.Config
---@param mesh? rille.Mesh
---@param options? rille.LoadOptions Its `head` counts.
---@param adapter_has_score? boolean
---@return rille.Network network
---@return rille.Tensor[] weights
---@return boolean is_fresh Its score head is not in the folder.
function M.sketch(config, mesh, options, adapter_has_score)
  local _ <close> = require("rille.cleanup")(function(problem)
    local excess = tostring(problem):match("the shape .* has more than .* elements")
    if excess then
      errors.fail("%s: its sizes are too large for a weight: %s", config.path, excess)
    end
  end)
  local network = nn.sketch(family_of(config), config)
  local is_fresh = score_head.fit(network, config, options or { head = "stored" },
    adapter_has_score or false)
  local weights = nn.parameters(network)
  if mesh then
    mesh:divide(network, config)
  end
  return network, weights, is_fresh
end

--- A model's config, which is all that `sketch` needs.
---@param name string A folder, or a name on the hub.
---@param offline? boolean
---@return rille.Config config
---@return string folder
function M.config_of(name, offline)
  local folder = require("rille.hub").resolve(name, { offline = offline, weights = false })
  return config_in(folder), folder
end

local function head_of(network)
  return (network.score or network.lm_head or network.model.embed_tokens).weight
end

--- Parts a name into a whole model and the folder of its stored adapter, if it has one.
---@param name string A model, or an adapter, which names its model.
---@param adapter? string|table Another adapter's name; anything else is left to the caller.
---@param offline? boolean
---@return string model, string? folder
function M.find_adapter(name, adapter, offline)
  local hub = require("rille.hub")
  local folder = hub.adapter(name, offline)
  if folder and adapter then
    errors.fail("%s is an adapter, so it cannot take another; rille export merges it", name)
  elseif folder then
    return peft.base_of(peft.read_config(folder)), folder
  end
  return name, type(adapter) == "string" and (hub.adapter(adapter, offline)
    or errors.fail("%s has no adapter_config.json, so it is no adapter", adapter)) or nil
end

--- A model's config; for an adapter, that of the model which it names.
---@param name string
---@param offline? boolean
---@return rille.Config
function M.base_config_of(name, offline)
  return (M.config_of(M.find_adapter(name, nil, offline), offline))
end

--- A model without its adapter.
---@param adapter_has_score boolean
local function load_base(name, options, adapter_has_score)
  local hub, mesh = require("rille.hub"), options.divided and meeting.mesh or nil
  local config, folder = M.config_of(name, options.offline)
  family_of(config) -- a refusal must come before "stored" downloads the weights
  config.matrix_dtype = matrix_dtype(name, options)
  local network, weights, is_fresh = M.sketch(config, mesh, options, adapter_has_score)
  local tokenizer, companions = texts_of(folder, options.adapter)
  local embedding = network.model.embed_tokens
  local head = head_of(network)
  local model = setmetatable({
    name = name, folder = folder, config = config, tokenizer = tokenizer, network = network,
    head = head, device = head.device, context = network.rope.context,
    frequencies = tensor.tensor(network.rope.frequencies):retain(),
    vocabulary = math.min(#embedding.weight, tokenizer.size),
    companions = companions, weights = weights, mesh = mesh,
  }, require("rille.models").Model)
  model.stop_ids = stop_ids_of(model)
  local stored = is_fresh and nn.parameters({ model = network.model, visual = network.visual })
    or weights
  if folder == name then -- so that a config alone cannot make rille take memory
    files.check_weights(folder, stored, network.stored_name)
  end
  for _, weight in ipairs(weights) do
    shares.allocate(weight)
  end
  moves.publish_weights(weights)
  -- Only now, so that a model that is refused costs no download of its weights.
  files.read_weights(hub.resolve(name, { offline = options.offline }), stored, network.stored_name)
  return model
end

---@class rille.Tensor
---@field is_fixed? boolean Of a weight: it only makes choices, so no gradient reaches it.

local function set_trained(model, is_trained)
  for _, weight in ipairs(model:parameters()) do
    weight.requires_grad = is_trained and not weight.is_fixed
  end
  return model
end

local function copy_of(model)
  return setmetatable(tables.merged(model), getmetatable(model))
end

--- A model that shares `base`'s weights. Its own are the adapter's, and a score head.
local function adapted(base, adapter)
  local model = copy_of(base)
  model.base, model.adapter, model.network = base, adapter, adapter:attached_to(base.network)
  model.weights = adapter:parameters()
  model.weights[#model.weights + 1] = base.network.score and base.head
  moves.publish_weights(model.weights)
  return model
end

--- A frozen model with a stored adapter, which shares `base`'s weights.
---@param base rille.Model
---@param config rille.Config The adapter's.
---@return rille.Model
function M.with_stored_adapter(base, config)
  local adapter = peft.adapter_for(config, base.network)
  local model = adapted(base, adapter)
  peft.read_weights(fs.parent(config.path),
    peft.has_score(config) and model:parameters() or adapter:parameters())
  return set_trained(model, false)
end

--- On all ranks, a frozen copy of a divided model in another layout, with the same bits.
---@param model rille.Model
---@param mesh rille.Mesh
---@return rille.Model
function M.relaid(model, mesh)
  local base = copy_of(model.base or model)
  local sources = base:parameters()
  base.network, base.weights = M.sketch(model.config, mesh)
  base.head, base.mesh = head_of(base.network), mesh.degrees.data < mesh.size and mesh or nil
  for i, weight in ipairs(base.weights) do
    shares.allocate(weight)
    moves.convert(sources[i], weight, "reshard")
  end
  if not model.adapter then
    return set_trained(base, false)
  end
  local adapter, blocks = Adapter.new(model.adapter.config), Adapter.blocks_of(base.network)
  for _, name in ipairs(json.keys(model.adapter.factors)) do
    local given = model.adapter.factors[name]
    local own = adapter:add(name, blocks[name], given.a.share.whole[1], given.scale)
    moves.convert(given.a, own.a, "reshard")
    moves.convert(given.b, own.b, "reshard")
  end
  return set_trained(adapted(set_trained(base, false), adapter), false)
end

--- Loads a model as `rille.load` says.
---@param name string
---@param options rille.LoadOptions
---@return rille.Model
function M.load(name, options)
  local given = options.adapter
  local config = type(given) == "string" and peft.read_config(given) or nil
  local model = load_base(name, options, config ~= nil and peft.has_score(config))
  if config then
    model = M.with_stored_adapter(set_trained(model, false), config)
    if not options.frozen and (config:get("lora_dropout") or 0) ~= 0 then
      terminal.warn(("%s: rille trains without its lora_dropout"):format(config.path))
    end
  elseif type(given) == "table" then
    model = adapted(set_trained(model, false), Adapter.fresh(model.network, given))
  end
  return set_trained(model, not options.frozen)
end

return M
