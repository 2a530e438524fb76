local attention = require("rille.units.attention")
local block = require("rille.units.block")
local errors = require("rille.errors")
local functional = require("rille.nn.functional")
local layers = require("rille.units.layers")
local nn = require("rille.nn")
local tensor = require("rille.tensor")

--- The weights of UniTS (arXiv:2403.00131), under the original's names.
---@class rille.units.network
local M = { POSITIONS = 5000, CLS_HEADS = 8, STORED_TOKENS = 128 }

---@class rille.units.Config
---@field d_model integer
---@field n_heads integer
---@field e_layers integer
---@field patch_len integer
---@field prompt_num integer
---@field shared_tokens boolean One set of tokens serves all data sets, as in UniTS_zeroshot.

--- Turns tokens into the last `count` of `outputs` patches.
local function generation_head(config, fixed)
  local width = config.d_model
  return nn.module({
    proj_in = nn.linear(width, width), mlp = layers.mlp(width, 4 * width),
    proj_out = nn.linear(width, config.patch_len),
    pos_proj = layers.dynamic_linear(M.STORED_TOKENS, M.STORED_TOKENS, fixed),
  }, function(self, x, outputs, count, drop)
    local z = self.proj_in(x)
    local y = layers.mix(self.pos_proj, z, outputs, count) + z:narrow(2, -count, count)
    return self.proj_out(self.mlp(y, drop))
  end)
end

--- Gives each sequence one token, for which its last one attends to all.
local function classification_head(width)
  local function cross_attention(self, z)
    local function heads_of(x, weight)
      return functional.linear(x, weight):reshape(#z, x:size(2), M.CLS_HEADS, -1)
    end
    return self.proj(attention.attend(heads_of(z:narrow(2, -1, 1), self.q.weight),
      heads_of(z, self.kv.weight:narrow(1, 1, width)),
      heads_of(z, self.kv.weight:narrow(1, width + 1, width))):reshape(#z, 1, width))
  end
  return nn.module({
    proj_in = nn.linear(width, width),
    cross_att = nn.module({
      q = nn.linear(width, width, { bias = false }),
      kv = nn.linear(width, 2 * width, { bias = false }), proj = nn.linear(width, width),
    }, cross_attention),
    mlp = { norm2 = layers.norm(width), mlp = layers.mlp(width, 8 * width),
      ls2 = layers.gate(width) },
  }, function(self, x, drop)
    local feature = self.cross_att(self.proj_in(x))
    return feature + self.mlp.ls2(self.mlp.mlp(self.mlp.norm2(feature), drop))
  end)
end

local function sinusoids(width)
  local rates = (tensor.arange(0, width, 2, "f32") * (-math.log(10000) / width)):exp()
  local angles = tensor.arange(M.POSITIONS, "f32"):unsqueeze(2) * rates
  return tensor.stack({ angles:sin(), angles:cos() }, 3):reshape(1, 1, M.POSITIONS, width)
end

--- Fails if a task's window and horizon have more tokens than there are positions.
---@param task rille.units.Task
---@param patch_len integer
function M.check_length(task, patch_len)
  local patches = -(-(task.seq_len + task.pred_len) // patch_len)
  if patches > M.POSITIONS then
    errors.fail("the task %s makes %d tokens of a series, and the model has positions for %d",
      task.key, patches, M.POSITIONS)
  end
end

--- How many of a sample's patches imputation hides.
---@param patches integer
---@param rate number
---@return integer
function M.hidden_count(patches, rate)
  return patches - math.floor(patches * (1 - rate) + 1e-9)
end

--- Fails if a task cannot be cut into patches of this length.
---@param task rille.units.Task
---@param patch_len integer
---@param where string Begins a message.
function M.check_task(task, patch_len, where)
  local patches = task.seq_len // patch_len
  M.check_length(task, patch_len)
  if task.mask_rate and task.seq_len % patch_len ~= 0 then
    errors.fail("%s: for imputation, --patch-len %d must divide seq_len", where, patch_len)
  elseif task.mask_rate and M.hidden_count(patches, task.mask_rate) >= patches then
    errors.fail("%s: --mask-rate hides all %d of its patches", where, patches)
  end
end

--- Refuses sizes that do not go together.
---@param config table<string, any> As a `rille.units.Config`.
---@return string? problem
function M.check_sizes(config)
  local width = config.d_model
  return (width % config.n_heads ~= 0 or width % M.CLS_HEADS ~= 0)
    and ("--d-model must be a multiple of --n-heads and of %d"):format(M.CLS_HEADS)
    or config.prompt_num >= 2 * width and "--prompt-num must be below twice --d-model" or nil
end

--- Where a task's tokens of a kind are kept, or would be.
---@param network table
---@param task rille.units.Task
---@param kind "prompt"|"mask"|"cls"|"category"
---@return table holder, string key
function M.place_of(network, task, kind)
  local holder = network[kind .. "_tokens"]
  if not holder then
    return network, kind .. "_token"
  end
  return holder, (kind == "prompt" or kind == "mask") and task.dataset or task.key
end

local function add_tokens(network, config, task)
  local counts = { prompt = config.prompt_num, mask = 1,
    cls = (task.kind == "classification" or task.kind == "pretrain") and 1 or nil,
    category = task.kind == "classification" and task.num_class or nil }
  for _, kind in ipairs({ "prompt", "mask", "cls", "category" }) do
    local holder, key = M.place_of(network, task, kind)
    if counts[kind] and not holder[key] then
      local shape = { 1, holder == network and 1 or task.enc_in, counts[kind], config.d_model }
      holder[key] = nn.parameter(kind == "mask" and tensor.zeros(shape)
        or tensor.randn(shape) * 0.02)
    end
  end
end

--- Fresh weights for some tasks.
---@param config rille.units.Config
---@param tasks rille.units.Task[]
---@return table
function M.new(config, tasks)
  local _ <close> = tensor.scope()
  local width, prompts = config.d_model, config.prompt_num
  local network = {
    patch_embeddings = { value_embedding = nn.linear(config.patch_len, width, { bias = false }) },
    position_embedding = { pe = nn.parameter(sinusoids(width)) },
    prompt2forecat = layers.dynamic_linear(M.STORED_TOKENS, M.STORED_TOKENS, prompts), -- spelt so
    cls_head = classification_head(width), forecast_head = generation_head(config, prompts),
    blocks = {}, category_tokens = {},
  }
  for index = 1, config.e_layers do
    network.blocks[index] = block(config, index)
  end
  if not config.shared_tokens then
    network.prompt_tokens, network.mask_tokens, network.cls_tokens = {}, {}, {}
  end
  for _, task in ipairs(tasks) do
    add_tokens(network, config, task)
    if task.kind == "pretrain" and not network.pretrain_head then
      network.pretrain_head = generation_head(config, 1)
    end
  end
  return network
end

--- The tokens and the parts, beyond the backbone, that each kind of task reaches.
local REACHED = {
  forecast = { tokens = { "prompt", "mask" }, "prompt2forecat", "forecast_head" },
  classification = { tokens = { "prompt", "cls", "category" }, "cls_head" },
  imputation = { tokens = { "prompt", "mask" }, "prompt2forecat", "forecast_head" },
  anomaly = { tokens = { "prompt" }, "forecast_head" },
  pretrain = { tokens = { "prompt", "mask", "cls" }, "prompt2forecat", "forecast_head", "cls_head",
    "pretrain_head" },
}

--- The parameters that a task's loss depends on.
---@param network table
---@param task rille.units.Task
---@return rille.Tensor[] tokens, rille.Tensor[] others
function M.reached_by(network, task)
  local tokens, parts, others = {}, { network.patch_embeddings, network.position_embedding,
    network.blocks }, {}
  for i, kind in ipairs(REACHED[task.kind].tokens) do
    local holder, key = M.place_of(network, task, kind)
    tokens[i] = holder[key]
  end
  for _, name in ipairs(REACHED[task.kind]) do
    parts[#parts + 1] = network[name]
  end
  for _, parameter in ipairs(nn.parameters(parts)) do
    others[#others + 1] = not parameter.name:find("_att_block%.proj%.") and parameter or nil
  end
  return tokens, others
end

return M
