--- The grader for a trained reward model. It reads text, so its tokenizer need not be the policy's.
local Encoder = require("rille.inputs.encoder")
local autograd = require("rille.autograd")
local errors = require("rille.errors")
local forest = require("rille.engine.forest")
local layouts = require("rille.data.layouts")
local outside = require("rille.rewards.outside")
local poll = require("rille.poll")
local tensor = require("rille.tensor")

local TOKENS_A_PASS = 2048

---@class rille.rewards.Model: rille.rewards.Grader
---@field package name string
---@field package model rille.Model
---@field package encoder rille.Encoder
---@field package options table<string, any>
local Model = {}
Model.__index = Model

--- An exchange as `rille reward-model` trains on it.
---@private
---@return rille.Sample
function Model:encode(row, where, completion)
  local prompt = layouts.prompt(row, where, self.options)
  completion = outside.defused(completion, self.model.tokenizer)
  local given = { prompt = prompt, completion = completion }
  if type(prompt) == "table" then
    given = { messages = table.move(prompt, 1, #prompt, 1, {}), prompt_messages = #prompt }
    given.messages[#prompt + 1] = { role = "assistant", content = completion }
  end
  return assert(self.encoder:conversation(given, where, row))[1]
end

function Model:check(_, row, where)
  layouts.prompt(row, where, self.options)
end

---@private
function Model:add_items(items, group)
  for _, job in ipairs(outside.jobs({ group }, self.options)) do
    local item = self:encode(group.row, group.where, job.sample.text)
    local length = #item.prompt_ids + #item.ids
    if #item.ids > 0 and length <= self.model.context then
      items[#items + 1] = { prompt_ids = item.prompt_ids, ids = item.ids, job = job,
        images = item.images }
    else
      outside.skip(self.name, job, ("it reads at most %d tokens, some of them the reply's, not %d")
        :format(self.model.context, length))
    end
  end
end

---@private
function Model:pass(items)
  poll()
  local _ <close> = tensor.scope()
  for i, score in ipairs(autograd.no_grad(self.model.scores, self.model, items):to_list()) do
    if score - score ~= 0 then
      errors.fail("%s gave a score that is not finite (while scoring %s)", self.name,
        items[i].job.where)
    end
    items[i].job.sample.reward = score
  end
end

function Model:score(groups)
  local items = {}
  for _, group in ipairs(groups) do
    self:add_items(items, group)
  end
  for _, batch in ipairs(forest.split(items, TOKENS_A_PASS)) do
    self:pass(batch)
  end
end

---@param name string A folder, or a name on the hub.
---@param options table<string, any>
---@return rille.rewards.Grader
return function(name, options)
  local model = outside.model(name, options, "score")
  return setmetatable({ name = "the reward model " .. name, options = options, model = model,
    encoder = Encoder.new(model, {}) }, Model)
end
