local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")
local reward_options = require("rille.rewards.options")

--- Rewards: built-in rules, Lua files, outside graders and models, alone or in weighted sums.
---@class rille.rewards
local M = {}

---@class rille.rewards.Sample
---@field text string The completion, decoded.
---@field ids? integer[]
---@field finish? "stop"|"length"
---@field answer? any
---@field row? table
---@field prompt_ids? integer[]
---@field logprobs? number[]
---@field mask? integer[]
---@field tool_rounds? integer
---@field turn_rewards? number[] What `--env` gave for each reply, and then at the end.
---@field is_ungraded? boolean While it is being scored: a grader has failed on it.
---@field reward? number Absent if the sample cannot be scored.
---@field reward_parts? table<string, number>

--- The samples of one row.
---@class rille.rewards.Group
---@field row table
---@field where string The row's place, for messages.
---@field prompt_ids? integer[]
---@field samples rille.rewards.Sample[]

--- One kind of reward, in the module of that name.
---@class rille.rewards.Grader
---@field score fun(self: any, groups: rille.rewards.Group[]) Sets `reward` and `reward_parts`.
---@field check? fun(self: any, answer: any, row: table, where: string): any Fails on an unfit row.

---@class rille.rewards.Part
---@field label string
---@field weight number
---@field grader rille.rewards.Grader

---@class rille.Reward
---@field name string As it was given.
---@field files rille.rewards.File[] The Lua files in it.
---@field path? string That of its Lua file, if it has just one.
---@field script? rille.rewards.Script What the file gave, if the reward is nothing else.
---@field package parts rille.rewards.Part[]
---@field package is_sum boolean
local Reward = {}

function Reward:__index(key)
  if key == "script" then
    return not self.is_sum and self.path and self.files[1].script or nil
  end
  return Reward[key]
end

--- Fails if this reward cannot use a row's answer, so that rows can be checked before training.
---@param answer any
---@param row table
---@param where string
---@return any expected The answer as the reward reads it.
function Reward:check_answer(answer, row, where)
  local expected
  for _, part in ipairs(self.parts) do
    expected = part.grader.check and part.grader:check(answer, row, where)
  end
  return not self.is_sum and expected or answer
end

local function each_sample(groups, action)
  for _, group in ipairs(groups) do
    for _, sample in ipairs(group.samples) do
      action(sample)
    end
  end
end

local function clear(sample)
  sample.reward, sample.reward_parts, sample.is_ungraded = nil, nil, nil
end

--- Moves what one grader has set in a sample into the sample's total.
local function add_to(total, part, sample)
  total.parts[part.label] = sample.reward
  for _, name in ipairs(json.keys(sample.reward_parts or {})) do
    total.parts[part.label .. "/" .. name] = sample.reward_parts[name]
  end
  total.sum = sample.reward and (total.sum or 0) + part.weight * sample.reward or total.sum
  total.is_ungraded = total.is_ungraded or sample.is_ungraded
  clear(sample)
end

--- Sets `reward` and `reward_parts` in every sample. In a sum, the parts are not weighted. One that
--- is absent adds nothing; but where a grader failed, the sample is unscored.
---@param groups rille.rewards.Group[]
function Reward:score(groups)
  each_sample(groups, clear)
  if not self.is_sum then
    self.parts[1].grader:score(groups)
    return each_sample(groups, function(sample) sample.is_ungraded = nil end)
  end
  local totals = {}
  each_sample(groups, function(sample) totals[sample] = { parts = json.object() } end)
  for _, part in ipairs(self.parts) do
    part.grader:score(groups)
    each_sample(groups, function(sample) add_to(totals[sample], part, sample) end)
  end
  each_sample(groups, function(sample)
    local total = totals[sample]
    sample.reward, sample.reward_parts = not total.is_ungraded and total.sum or nil, total.parts
  end)
end

--- Reads the reward's files again. One that fails stays as it was.
function Reward:reload()
  if #self.files == 0 then
    errors.fail("the reward %s is built in, so it has no file to reload", self.name)
  end
  for _, file in ipairs(self.files) do
    file:reload()
  end
end

--- Scores with another text of its only file, or without `edit` as it did before any.
---@param edit? { source: string }
function Reward:use(edit)
  self.files[1]:use(edit)
end

--- The names of the built-in rewards, sorted.
---@return string[]
function M.names()
  return json.keys(require("rille.rewards.builtin"))
end

local IS_PREFIX = { command = true, judge = true, model = true }

--- A term's kind of grader, what that is given, and the term's usual label.
local function classify(source)
  local prefix, argument = source:match("^(%l+):%s*(.+)$")
  if require("rille.rewards.builtin")[source] then
    return "rule", source, source
  elseif fs.exists(source) then
    return "file", source, (source:match("[^/]*$"):gsub("%.lua$", ""))
  elseif IS_PREFIX[prefix] then
    return prefix, argument, prefix
  elseif prefix == "http" or prefix == "https" then
    return "service", source, "service"
  end
  local refuse = source:find("^[^*]*[./][^*]*$") and errors.fail or errors.usage
  refuse("%s: no such reward; give a Lua file or one of %s; or command:LINE, a URL, model:NAME or "
    .. "judge:NAME, or a sum such as 'math + 0.2*format'%s", source, table.concat(M.names(), ", "),
    require("rille.suggest")(source, M.names()))
end

--- Loads a built-in reward, a Lua file, an outside grader or a model; or a weighted sum of them.
---@param name string As for `--reward`.
---@param options? table<string, any> A command's, for those of `rille.rewards.options`.
---@param defers_models? boolean Loads a reward model or a judge only when it is to score.
---@return rille.Reward
function M.load(name, options, defers_models)
  options = reward_options.with_defaults(options or {})
  local terms = fs.exists(name) and { { source = name } } or require("rille.rewards.formula")(name)
  local parts, files, has_kind, has_label = {}, {}, {}, {}
  for i, term in ipairs(terms) do
    local kind, argument, label = classify(term.source)
    label = term.label or label
    if has_label[label] then
      errors.usage("--reward has two parts called %s; name one: 'other=%s'", label, term.source)
    end
    has_kind[kind], has_label[label] = true, true
    parts[i] = { kind = kind, argument = argument, label = label, weight = term.weight or 1 }
  end
  has_kind.endpoint = has_kind.judge and options.judge_url ~= nil
  reward_options.check_used(options, has_kind)
  if has_kind.endpoint then -- now, since a judge may be loaded only after the options are stored
    require("rille.http").check_url(options.judge_url, "--judge-url")
  end
  for _, part in ipairs(parts) do
    local function load()
      part.grader = require("rille.rewards." .. part.kind)(part.argument, options)
      return part.grader
    end
    part.grader = defers_models and (part.kind == "model" or part.kind == "judge")
      and { score = function(_, groups) load():score(groups) end } or load()
    files[#files + 1] = part.kind == "file" and part.grader or nil
  end
  return setmetatable({
    name = name, parts = parts, files = files, path = #files == 1 and files[1].path or nil,
    is_sum = #terms > 1 or terms[1].weight ~= nil or terms[1].label ~= nil,
  }, Reward)
end

--- Loads a command's `--reward`, or else that of its task.
---@param options table<string, any>
---@param dataset rille.Dataset
---@param defers_models? boolean As for `load`.
---@return rille.Reward
function M.for_command(options, dataset, defers_models)
  local name = options.reward or dataset.default_reward
  if not name then
    errors.usage("--reward is required: a Lua file, or one of %s", table.concat(M.names(), ", "))
  end
  return M.load(name, options, defers_models)
end

return M
