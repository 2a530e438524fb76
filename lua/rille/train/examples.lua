local checks = require("rille.train.checks")
local errors = require("rille.errors")
local terminal = require("rille.terminal")
local tokens = require("rille.train.tokens")

--- The rows of a data set as examples that fit `--max-length`, and their micro-batches.
---@class rille.train.examples
local M = {}

--- What one row gives. It serves as a group, wherever a model takes samples.
---@class rille.Example
---@field row table
---@field samples rille.Sample[]
---@field tokens integer How many the model computes for it.
---@field is_truncated? boolean
---@field weight number What it, or each of its tokens, counts for in the step's loss.
---@field [string] any

--- Cuts a sample to a length, and then back to its last token that is learnt.
local function cut(sample, limit)
  local count = math.max(0, math.min(#sample.ids, limit - #sample.prompt_ids))
  while count > 0 and sample.mask and sample.mask[count] == 0 do
    count = count - 1
  end
  sample.ids = table.move(sample.ids, 1, count, 1, {})
  sample.mask = sample.mask and table.move(sample.mask, 1, count, 1, {})
end

local function checked_samples(objective, samples)
  local hook = objective.family .. ".example"
  for _, sample in ipairs(checks.tables(hook, samples, "samples")) do
    checks.of_type(hook, sample.prompt_ids, "table", "each sample a list of prompt_ids")
    checks.of_type(hook, sample.ids, "table", "each sample a list of ids")
    if sample.mask and #sample.mask ~= #sample.ids then
      errors.fail("the hook %s must give a mask with an entry for each of a sample's ids", hook)
    end
  end
  if objective.takes_pairs and #samples ~= 2 then
    errors.fail("the hook %s must give two samples, not %d", hook, #samples)
  end
  return samples
end

--- The most tokens in a sample, and what sets that.
local function limit_of(run)
  local given, context = run.options.max_length, run.models.policy.context
  return math.min(given, context), given <= context and "--max-length " .. given
    or "the model's context of " .. context
end

--- A row's example.
---@param run rille.Run
---@param objective rille.Objective
---@param dataset rille.Dataset
---@param row table
---@return rille.Example? example
---@return string? why_not Completes "12 of 300 rows are left out: ".
function M.of(run, objective, dataset, row)
  local given, why_not = objective.example(row, dataset)
  if not given then
    return nil, why_not or ("the hook %s.example gave nothing"):format(objective.family)
  end
  local model, where, limit, limit_name = run.models.policy, dataset:where(row), limit_of(run)
  local example, before = { row = row, samples = {}, tokens = 0 }, nil
  for _, sample in ipairs(checked_samples(objective, given)) do
    if #sample.prompt_ids + #sample.ids > limit then
      example.is_truncated = true
      cut(sample, limit)
    end
    if tokens.count_live({ sample }) > 0 then
      model:check_ids(sample.prompt_ids, where .. ": the prompt")
      require("rille.engine.image_tokens").check(model, sample, where .. ": the prompt")
      model:check_ids(sample.ids, where .. ": the reply", #sample.prompt_ids)
      local prompt = table.concat(sample.prompt_ids, " ")
      example.tokens = example.tokens + #sample.ids + (prompt ~= before and #sample.prompt_ids or 0)
      example.samples[#example.samples + 1], before = sample, prompt
    end
  end
  if example.is_truncated and run.options.long_rows == "drop" then
    return nil, "they are longer than " .. limit_name
  elseif #example.samples < (objective.takes_pairs and 2 or 1) then
    return nil, example.is_truncated and "their prompts alone fill " .. limit_name
      or "they have no token to learn"
  end
  return example
end

--- Reads every row, so that a bad one is found before any work is done. Leaves out those that give
--- no example, and says how many were left out and how many will be cut.
---@param run rille.Run
---@param objective rille.Objective
---@param dataset rille.Dataset
function M.sift(run, objective, dataset)
  local verdicts, reasons, is_known, truncated = {}, {}, {}, 0
  local progress <close> = terminal.progress({ label = "reading", total = #dataset, unit = "rows" })
  dataset:check(function(row)
    progress:update(#verdicts)
    local example, reason = M.of(run, objective, dataset, row)
    verdicts[#verdicts + 1] = reason or false
    truncated = truncated + (example and example.is_truncated and 1 or 0)
    if reason and not is_known[reason] then
      reasons[#reasons + 1], is_known[reason] = reason, true
    end
  end)
  for _, reason in ipairs(reasons) do
    local remaining, index = {}, 0
    dataset:drop(reason, function()
      index = index + 1
      if verdicts[index] ~= reason then
        remaining[#remaining + 1] = verdicts[index]
      end
      return verdicts[index] == reason
    end)
    verdicts = remaining
  end
  if truncated > 0 then
    terminal.warn(("%d of %d rows of %s are cut to %s; --long-rows drop would leave them out")
      :format(truncated, #dataset, dataset.name, (select(2, limit_of(run)))))
  end
end

--- Cuts examples into micro-batches of at most `budget` tokens, in order. A longer one goes alone.
---@param examples rille.Example[]
---@param budget integer
---@return rille.Example[][]
function M.split(examples, budget)
  local batches, used = {}, math.huge
  for _, example in ipairs(examples) do
    if used + example.tokens > budget then
      batches[#batches + 1], used = {}, 0
    end
    table.insert(batches[#batches], example)
    used = used + example.tokens
  end
  return batches
end

return M
