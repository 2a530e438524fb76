--- Advantages from the rewards of a group.
---@class rille.rl.advantage
local M = {}

--- The mean and the sample deviation of a list; nil for those that it is too short to have.
---@param values number[]
---@return number? mean, number? deviation
function M.moments(values)
  local first, offsets, squares = values[1], 0, 0
  for _, value in ipairs(values) do
    offsets = offsets + (value - first) -- so that equal values have exactly their own mean
  end
  local mean = first and first + offsets / #values
  for _, value in ipairs(values) do
    squares = squares + (value - mean) ^ 2
  end
  return mean, #values > 1 and math.sqrt(squares / (#values - 1)) or nil
end

--- The rewards of the samples that were scored.
---@param samples rille.Sample[]
---@return number[]
function M.rewards_of(samples)
  local rewards = {}
  for _, sample in ipairs(samples) do
    rewards[#rewards + 1] = sample.reward
  end
  return rewards
end

--- GRPO's advantage (arXiv:2402.03300): (reward - mean) / (deviation + 1e-4) within each group. A
--- sample that was not scored gets 0, and counts in neither.
---@param groups rille.Group[]
---@return number[] advantages One for each sample, in order.
function M.group_normalised(groups)
  local advantages = {}
  for _, group in ipairs(groups) do
    local mean, deviation = M.moments(M.rewards_of(group.samples))
    for _, sample in ipairs(group.samples) do
      advantages[#advantages + 1] = sample.reward and deviation
        and (sample.reward - mean) / (deviation + 1e-4) or 0.0
    end
  end
  return advantages
end

return M
