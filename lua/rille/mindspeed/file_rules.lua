local errors = require("rille.errors")
local fs = require("rille.fs")
local megatron = require("rille.hub.megatron")
local yaml = require("rille.yaml")

--- The keys that name files: weights, data and where results go.
---@class rille.mindspeed.file_rules
local M = {}

local function holds_weights(path)
  return path and (fs.exists(path .. "/config.json") or megatron.is_checkpoint(path))
end

local function is_same(path, other)
  return other and path:gsub("/+$", "") == other:gsub("/+$", "")
end

---@param t rille.mindspeed.Translation
local function set_weights(t, option, path, entry)
  t:set(option, path, entry)
  if not t.flagged[option] and megatron.is_checkpoint(path) then
    t:warn(entry, "is a Megatron checkpoint, which must be converted first")
  end
end

--- `load` has the weights in Megatron's format, and the tokenizer's folder usually has the
--- originals. Only if `load` holds nothing do those stand in.
---@param t rille.mindspeed.Translation
function M.model(t)
  local path, load = t:get("actor_config.load", "string")
  local name, tokenizer = t:get("actor_config.tokenizer_name_or_path", "string")
  if holds_weights(path) or path and not name then
    set_weights(t, "model", path, load)
    t:drop("actor_config", "tokenizer_name_or_path", "the model brings its tokenizer")
  elseif name then
    t:set("model", name, tokenizer)
    t:drop("actor_config", "load", "there are no weights at that path")
    if path and not t.flagged.model then
      t:warn(load, "names %s, which holds no weights; the run begins from %s", path, name)
    end
  end
end

--- DPO's reference and PPO's critic begin as the model does, unless they name other weights.
---@param t rille.mindspeed.Translation
function M.second_model(t)
  local source = ({ dpo = { "megatron_training.ref_model", "ref_model" },
    ppo = { "critic_config.load", "critic_model" } })[t.trainer]
  if not source then
    return
  end
  local path, entry = t:get(source[1], "string")
  if path and path ~= "" and not is_same(path, (t:get("actor_config.load", "string"))) then
    set_weights(t, source[2], path, entry)
  elseif not t.fates[entry] then
    t:accept(entry, "is the model that the run begins from")
  end
end

--- Results are not written among someone's weights.
---@param t rille.mindspeed.Translation
function M.folder(t)
  local path, entry = t:get("actor_config.save", "string")
  if holds_weights(path) then
    t:drop("actor_config", "save", "that folder holds weights; --out names the run's own")
  elseif path then
    t:set("out", path, entry)
  end
  t:drop("critic_config", "save", "the critic is saved in the run's folder")
end

--- The percentages at which the training rows and the validation rows end.
local function ends_of(text, entry)
  local shares, total = {}, 0
  for word in (text .. ","):gmatch("%s*(.-)%s*[,/]") do
    local share = yaml.number(word)
    shares[#shares + 1], total = share or -1, total + (share or 0)
  end
  if #shares > 3 or shares[1] <= 0 or math.min(table.unpack(shares)) < 0 then
    errors.usage("%s must be the shares for training, validation and test, such as 90,10,0, not %s",
      entry.where, text)
  end
  return 100 * shares[1] / total, 100 * (shares[1] + (shares[2] or 0)) / total
end

--- `split` becomes ranges of rows. Only DPO measures the validation rows.
---@param t rille.mindspeed.Translation
function M.data(t)
  local prefix, data = t:get("actor_config.data_path", "string")
  local text, split = t:get("actor_config.split", "string")
  local trained, measured = ends_of(text or "100", split)
  if not prefix then
    return
  end
  t:set("data", trained < 100 and ("%s[:%.10g%%]"):format(prefix, trained) or prefix, data, split)
  if t.trainer ~= "dpo" or measured == trained or t.flagged.data
    or t:get("actor_config.eval_iters", "integer") == 0 then
    return t:drop("actor_config", "eval_iters eval_interval",
      "no rows are measured; give --eval-data and --eval-every")
  end
  local batches, count = t:get("actor_config.eval_iters", "integer")
  t:set("eval_data", ("%s[%.10g%%:%.10g%%]"):format(prefix, trained, measured), split)
  t:set("eval_limit", batches * (t:get("actor_config.global_batch_size", "integer") or 1), count)
  t:set("eval_every", t:get("actor_config.eval_interval", "integer"))
end

return M
