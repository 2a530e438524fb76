local advantage = require("rille.rl.advantage")
local checks = require("rille.rl.checks")
local forest = require("rille.engine.forest")
local json = require("rille.json")
local plural = require("rille.plural")
local tokens = require("rille.train.tokens")

--- What samples show: their rewards, lengths and entropy.
---@class rille.rl.metrics
local M = {}

--- Running totals, so that a summary of any number of groups holds none of them.
---@class rille.Summary
---@field samples integer
---@field tokens integer Those that the policy drew.
---@field drawn integer The tokens drawn in a step, which differ if samples last over several.
---@field truncated integer
---@field private tool_errors? integer Samples in which a tool failed, if any had turns.
---@field private rewards number[] Their sum, their count, the least and the greatest.
---@field private lengths number[] Likewise.
---@field private prompt_lengths number[] Likewise.
---@field private tool_rounds number[] Likewise.
---@field private spreads number[] Likewise.
---@field private entropy number[] Likewise.
---@field private parts table<string, number[]> Likewise.
local Summary = {}
Summary.__index = Summary

--- One part of a sample's reward, or the whole as it was before any shaping.
---@param sample rille.Sample
---@param part? string
---@return number?
function M.score(sample, part)
  if part then
    return (sample.reward_parts or {})[part]
  end
  return sample.unshaped_reward or sample.reward
end

--- A summary of nothing yet.
---@return rille.Summary
function M.summary()
  return setmetatable({ samples = 0, tokens = 0, drawn = 0, truncated = 0, rewards = { 0, 0 },
    lengths = { 0, 0 }, prompt_lengths = { 0, 0 }, tool_rounds = { 0, 0 },
    spreads = { 0, 0 }, entropy = { 0, 0 }, parts = {} }, Summary)
end

local function count_in(total, value)
  total = total or { 0, 0 }
  total[1], total[2] = total[1] + value, total[2] + 1
  total[3], total[4] = math.min(total[3] or value, value), math.max(total[4] or value, value)
  return total
end

--- How often the environment has answered a sample.
local function count_tool_rounds(sample)
  local rounds, mask = 0, sample.mask or {}
  for at = 1, #mask do
    rounds = rounds + (mask[at] == 0 and mask[at - 1] ~= 0 and 1 or 0)
  end
  return rounds
end

--- Counts some scored groups in.
---@param groups rille.Group[]
function Summary:add(groups)
  for _, group in ipairs(groups) do
    local _, deviation = advantage.moments(advantage.rewards_of(group.samples))
    self.spreads = deviation and count_in(self.spreads, deviation) or self.spreads
    self.samples = self.samples + #group.samples
    self.tokens = self.tokens + tokens.count_live(group.samples)
    for _, sample in ipairs(group.samples) do
      self.rewards = sample.reward and count_in(self.rewards, sample.reward) or self.rewards
      count_in(self.lengths, tokens.count_live({ sample }))
      count_in(self.prompt_lengths, #(sample.prompt_ids or group.prompt_ids))
      count_in(self.tool_rounds, sample.tool_rounds or count_tool_rounds(sample))
      if sample.messages then
        self.tool_errors = (self.tool_errors or 0) + (sample.tool_error and 1 or 0)
      end
      self.truncated = self.truncated + (sample.finish == "length" and 1 or 0)
      for i = 1, math.min(#sample.ids, #(sample.entropies or {})) do
        if not (sample.mask and sample.mask[i] == 0) then
          count_in(self.entropy, sample.entropies[i])
        end
      end
      for name, value in pairs(sample.reward_parts or {}) do
        self.parts[name] = count_in(self.parts[name], value)
      end
    end
  end
end

local function mean(sum, count)
  return count > 0 and sum / count or json.null
end

local function put_range(into, name, total)
  into[name] = mean(total[1], total[2])
  into[name .. "_min"] = total[3] or json.null
  into[name .. "_max"] = total[4] or json.null
end

--- Logs the mean, the least and the greatest of some values as `NAME`, `NAME_min` and `NAME_max`.
---@param run rille.Run
---@param name string
---@param values number[]
function M.log_range(run, name, values)
  local total = { 0, 0 }
  for _, value in ipairs(values) do
    count_in(total, value)
  end
  put_range(run.metrics, name, total)
end

--- The means, by metric. `reward_std` is that of the deviations within groups.
---@param has_turns? boolean Gives `tool_rounds` even if there were none.
---@return table<string, any>
function Summary:means(has_turns)
  local means = json.object()
  put_range(means, "reward", self.rewards)
  means.reward_std = mean(table.unpack(self.spreads))
  for _, name in ipairs(json.keys(self.parts)) do
    means["reward/" .. name] = mean(table.unpack(self.parts[name]))
  end
  put_range(means, "completion_length", self.lengths)
  put_range(means, "prompt_length", self.prompt_lengths)
  if has_turns or self.tool_errors or self.tool_rounds[1] > 0 then
    put_range(means, "tool_rounds", self.tool_rounds)
  end
  means.tool_errors = self.tool_errors and mean(self.tool_errors, self.samples)
  means.entropy = mean(table.unpack(self.entropy))
  means.truncated = mean(self.truncated, self.samples)
  means.unscored = mean(self.samples - self.rewards[2], self.samples)
  return means
end

--- Logs the summary of all that a step sampled, and warns of what would keep it from learning.
---@param run rille.Run
---@param summary rille.Summary
function M.log_summary(run, summary)
  local means, options = summary:means(checks.is_patched("rl.turn")), run.options
  for _, name in ipairs(json.keys(means)) do
    run:log(name, means[name])
  end
  run:log("sampling_rounds", run.rounds)
  run:log("rollout_tokens_per_second", summary.drawn / run.metrics.rollout_seconds)
  local can_stop = options.min_new_tokens < options.max_new_tokens
  if can_stop and 2 * summary.truncated > summary.samples then
    run:warn(("most samples hit the length limit of %s, which --max-new-tokens sets")
      :format(plural(options.max_new_tokens, "token")))
  end
  if means.reward == json.null then
    run:warn("the reward scored no sample of a step")
  end
end

local LOGGED = {
  "text", "finish", "reward", "reward_parts", "advantage", "prompt_ids", "ids", "mask", "messages",
  "tool_error", "turn_rewards",
}

--- Logs a line for each sample that the step trains on.
---@param run rille.Run
---@param groups rille.Group[]
function M.log_samples(run, groups)
  for place, group in ipairs(groups) do
    local tokenizer = run.models.policy.tokenizer
    local prompt = tokenizer:decode(group.prompt_ids)
    for _, sample in ipairs(forest.samples_of({ group })) do
      local line = json.object({ group = place })
      line.prompt = sample.prompt_ids == group.prompt_ids and prompt
        or tokenizer:decode(sample.prompt_ids)
      for _, name in ipairs(LOGGED) do
        line[name] = sample[name] or name == "reward" and json.null or nil
      end
      line.images = require("rille.images").paths(sample.images)
      run:log_sample(line)
    end
  end
end

return M
