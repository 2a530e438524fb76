local checks = require("rille.train.checks")
local errors = require("rille.errors")
local forest = require("rille.engine.forest")
local json = require("rille.json")
local shapes = require("rille.tensor.shapes")
local tensor = require("rille.tensor")

--- Checks of what the hooks of an RL step give, beside those that every trainer has.
---@class rille.rl.checks: rille.train.checks
local M = setmetatable({}, { __index = checks })

local is_list, refuse = checks.is_list, checks.refuse

local function is_finite(value)
  return type(value) == "number" and value - value == 0
end

local function check_numbers(hook, what, values, count)
  if not is_list(values) or #values ~= count then
    refuse(hook, ("%s a list of %d, one for each token"):format(what, count), values)
  end
  for i = 1, count do
    if not is_finite(values[i]) then
      refuse(hook, ("%s a finite number for token %d"):format(what, i), values[i])
    end
  end
end

--- Groups whose samples can be trained on.
---@param hook string
---@param groups any
---@return rille.Group[] groups
function M.groups(hook, groups)
  for _, group in ipairs(M.tables(hook, groups, "groups")) do
    if not is_list(group.prompt_ids) then
      refuse(hook, "each group a list of prompt_ids", group.prompt_ids)
    end
    for _, sample in ipairs(M.tables(hook, group.samples, "samples in each group")) do
      if not is_list(sample.ids) then
        refuse(hook, "each sample a list of ids", sample.ids)
      end
      check_numbers(hook, "each sample's logprobs", sample.logprobs, #sample.ids)
      if sample.mask then
        check_numbers(hook, "a sample's mask", sample.mask, #sample.ids)
      end
    end
  end
  return groups
end

--- Groups that have what a reward reads.
---@param groups rille.Group[]
---@param reward rille.Reward
function M.scorable(groups, reward)
  for _, group in ipairs(groups) do
    if not reward.script then
      M.of_type("rl.rollout", group.row, "table", "each group its prompt's row")
    end
    for _, sample in ipairs(group.samples) do
      M.of_type("rl.rollout", sample.text, "string", "each sample its text")
      M.of_type("rl.rollout", sample.finish, "string", 'each sample a finish, "stop" or "length"')
    end
  end
end

--- Rewards that are numbers, or absent. They are set in place, so any other result would be lost.
---@param given any What `rl.reward` gave.
---@param samples rille.Sample[]
function M.rewards(given, samples)
  local are_groups = is_list(given) and type(given[1]) == "table" and given[1].samples
  if given ~= nil and #samples > 0
    and not (are_groups and shapes.same(forest.samples_of(given), samples)) then
    refuse("rl.reward", "nothing or the same groups, with each sample.reward set in place", given)
  end
  for _, sample in ipairs(samples) do
    if sample.reward ~= nil and not is_finite(sample.reward) then
      refuse("rl.reward", "each sample a reward that is a finite number or nil", sample.reward)
    end
  end
end

local function plain(value)
  return tensor.is_tensor(value) and value:to_table() or value
end

--- Cuts a list with a number for each token of all samples into a list for each. Any other list
--- stays as it is.
local function cut_by_sample(list, samples)
  local parts, done = {}, 0
  for i, sample in ipairs(samples) do
    parts[i], done = table.move(list, done + 1, done + #sample.ids, 1, {}), done + #sample.ids
  end
  return #list == done and type(list[1]) == "number" and parts or list
end

--- For each sample a number, or a list with one for each token; or one flat list of all their
--- tokens, as `model:logprobs` gives. Tensors serve as lists.
---@param hook string
---@param values any
---@param samples rille.Sample[]
---@return table<rille.Sample, number|number[]>
function M.by_sample(hook, values, samples)
  local list, found = plain(values), {}
  list = is_list(list) and #list ~= #samples and cut_by_sample(list, samples) or list
  if not is_list(list) or #list ~= #samples then
    refuse(hook, ("a list with an entry for each of the %d samples"):format(#samples), values)
  end
  for i, sample in ipairs(samples) do
    local value = plain(list[i])
    if type(value) == "table" then
      check_numbers(hook, "sample " .. i, value, #sample.ids)
    elseif not is_finite(value) then
      refuse(hook, ("sample %d a finite number, or a list by token"):format(i), value)
    end
    found[sample] = value
  end
  return found
end

local COMPUTED = {
  samples = true, update = true, logprobs = true, entropy = true, hidden = true, mask = true,
  sample_index = true, weights = true,
}

--- The columns that a hook gave, by name and then by sample.
---@param given any
---@param samples rille.Sample[]
---@param hook? string By default, `rl.prepare`.
---@return table<string, table<rille.Sample, number|number[]>>
function M.columns(given, samples, hook)
  hook = hook or "rl.prepare"
  if given ~= nil and (type(given) ~= "table" or #given > 0) then
    refuse(hook, "a table of columns by name", given)
  end
  local columns = {}
  for _, name in ipairs(json.keys(given or {})) do
    if COMPUTED[name] then
      errors.fail("the hook %s cannot give a column %s: the batch has its own", hook, name)
    end
    columns[name] = M.by_sample(("%s, in its column %s,"):format(hook, name), given[name], samples)
  end
  return columns
end

--- What `rl.model_pass` gave.
---@param lists any
---@param samples rille.Sample[]
---@return number[][] lists
function M.model_pass(lists, samples)
  if not is_list(lists) or #lists ~= #samples then
    refuse("rl.model_pass", ("a list for each of the %d samples"):format(#samples), lists)
  end
  for i, sample in ipairs(samples) do
    check_numbers("rl.model_pass", "sample " .. i, lists[i], #sample.ids)
  end
  return lists
end

--- A tensor with a value for each token of a batch.
---@param hook string
---@param value any
---@param batch rille.LossBatch
---@return rille.Tensor value
function M.by_token(hook, value, batch)
  return M.by_row(hook, value, #batch.mask, "tokens")
end

--- The reference's log-probs, for a KL term.
---@param batch rille.LossBatch
---@return rille.Tensor
function M.reference(batch)
  if not batch.ref_logprobs then
    errors.fail("the hook rl.prepare must give the column ref_logprobs for the KL term")
  end
  return batch.ref_logprobs
end

--- What `rl.clip_range` gave.
---@param low any
---@param high any
---@return rille.Operand low, rille.Operand high
function M.clip_range(low, high)
  for i = 1, 2 do
    local bound = select(i, low, high)
    if not (tensor.is_tensor(bound) or type(bound) == "number" and bound >= 0) then
      refuse("rl.clip_range", "two tensors or numbers from 0 up", bound)
    end
  end
  return low, high
end

return M
