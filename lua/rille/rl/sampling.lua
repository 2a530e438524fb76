local engine_options = require("rille.engine.options")
local inputs = require("rille.inputs")

--- Sampling for every row of a data set, outside training.
---@class rille.rl.sampling
local M = {}

---@type rille.OptionGroup
M.seed_options = {
  title = "Seed",
  { name = "seed", type = "integer", default = 42, help = "Decides the samples" },
}

--- Samples each row's group, and passes the groups on in order, some at a time.
---@param model rille.Model
---@param prompts rille.Prompts
---@param options table<string, any> A command's.
---@param take fun(groups: rille.Group[])
---@param turn? fun(sample: rille.Sample): integer[]? As for `generate`.
---@param score? fun(groups: rille.Group[]) Sets their rewards first.
function M.each_group(model, prompts, options, take, turn, score)
  local sampling = engine_options.from(options)
  sampling.drawn, sampling.turn = {}, turn
  local function generate(list)
    return model:generate(list, sampling)
  end
  local function evaluate(list, scoring)
    return score and require("rille.rl.hooks").evaluate(list, generate, scoring, sampling.drawn)
      or generate(list)
  end
  -- Several batches' worth, so that new samples can join as others finish.
  local size = math.max(1, 4 * options.max_batch // options.group_size)
  inputs.by_chunks(prompts.dataset, size, "sampling", function(rows)
    local list = {}
    for i, row in ipairs(rows) do
      list[i] = prompts:of(row)
    end
    take(require("rille.hooks").run and evaluate(list, score) -- a run shares it through the hook
      or require("rille.parallel.sharing").evaluate(list, sampling.drawn, score, evaluate))
  end)
end

return M
