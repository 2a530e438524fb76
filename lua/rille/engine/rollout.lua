--- Sampling: from prompts to groups of finished samples.
local Cache = require("rille.engine.cache")
local PendingTurns = require("rille.engine.pending_turns")
local Scheduler = require("rille.engine.scheduler")
local autograd = require("rille.autograd")
local engine_hooks = require("rille.engine.hooks")
local engine_options = require("rille.engine.options")
local errors = require("rille.errors")
local image_tokens = require("rille.engine.image_tokens")
local memory_advice = require("rille.memory_advice")
local random = require("rille.random")
local tables = require("rille.tables")
local tensor = require("rille.tensor")

--- Text, messages, token ids, or a table with `prompt_ids` whose other fields its group gets too.
--- With `pause_after`, its samples pause after that many tokens; a group that `is_paused` is such a
--- table too, and goes on where it was.
---@alias rille.Prompt string|table

---@class rille.Sample: rille.rewards.Sample
---@field prompt_ids integer[]
---@field images? rille.Image[]
---@field ids integer[] With the stop token.
---@field text? string Once it has stopped; without the stop token and special tokens.
---@field logprobs number[] Of each of `ids`; 0 where the environment added it.
---@field entropies number[] Likewise.
---@field mask? integer[] 1 for a token that was drawn and 0 for one that was added, if any was.
---@field paused? { key: integer, counter: integer, drawn: integer, tail: string } Where it was.
---@field advantage? number|number[]
---@field unshaped_reward? number Its reward as it was scored, if a feature has changed that.

---@class rille.Group: rille.rewards.Group
---@field prompt_ids integer[]
---@field images? rille.Image[]
---@field samples rille.Sample[]
---@field answer? any
---@field pause_after? integer
---@field max_total_tokens? integer Of each sample, with those that the environment adds.
---@field is_paused? boolean Some of its samples are not finished.

--- What the hook `engine.sample` needs besides the logits.
---@class rille.Draw
---@field samples rille.Sample[]
---@field bits rille.Tensor 64 random bits for each.
---@field banned? rille.Tensor [samples, stop tokens], with -1 where none is.
---@field vocabulary integer
---@field options rille.GenerateOptions

---@class rille.Rollout
---@field model rille.Model
---@field options rille.GenerateOptions
---@field stop_ids integer[]
---@field is_stop table<integer, boolean>
---@field longest_stop integer In bytes.
---@field scheduler rille.Scheduler
---@field pending rille.PendingTurns
local Rollout = {}
Rollout.__index = Rollout

function Rollout.new(model, options)
  local self = { model = model, options = options, longest_stop = 0 }
  self.stop_ids = tables.append({}, model.stop_ids)
  for _, token in ipairs(options.stop_ids) do
    local id = math.tointeger(tonumber(token)) or model.tokenizer:token_id(token)
    if not id or id < 0 or id >= model.vocabulary then
      errors.usage("--stop-ids: %s is neither an id nor one token; --stop takes any text", token)
    end
    self.stop_ids[#self.stop_ids + 1] = id
  end
  self.is_stop = tables.set_of(self.stop_ids)
  for _, text in ipairs(options.stop) do
    self.longest_stop = math.max(self.longest_stop, #text)
  end
  return setmetatable(self, Rollout)
end

---@param prompt rille.Prompt
---@param place integer
---@return rille.Group
function Rollout:group_for(prompt, place)
  local group = {}
  if type(prompt) == "table" and prompt.prompt_ids then
    group = tables.merged(prompt)
  elseif type(prompt) == "table" and type(prompt[1]) ~= "table" then
    group.prompt_ids = prompt
  else
    group.prompt_ids = self.model.tokenizer:encode_prompt(prompt)
  end
  local what = group.where and group.where .. ": the prompt" or "prompt " .. place
  self.model:check_ids(group.prompt_ids, what)
  image_tokens.check(self.model, group, what)
  group.samples = group.is_paused and group.samples or {}
  return group
end

--- Gives a group its samples, each paused before its first token. A sample's stream is named by
--- its prompt's tokens and images, not by its place in the batch.
---@param group rille.Group
---@param root rille.Stream
---@param drawn table<integer, integer>
function Rollout:add_samples(group, root, drawn)
  local key = root.key
  for _, id in ipairs(image_tokens.marked_ids(group)) do
    key = random.stream(key, id).key
  end
  for i = 1, self.options.group_size do
    drawn[key] = (drawn[key] or 0) + 1
    group.samples[i] = {
      prompt_ids = group.prompt_ids, ids = {}, logprobs = {}, entropies = {}, row = group.row,
      answer = group.answer, images = group.images,
      paused = { key = random.stream(key, drawn[key]).key, counter = 0, drawn = 0, tail = "" },
    }
  end
end

--- The request that takes up a paused sample.
---@return rille.Request
local function request_for(sample, group, prefix)
  local paused, stream, ids = sample.paused, random.stream(0), group.prompt_ids
  stream.key, stream.counter, sample.paused = paused.key, paused.counter, nil
  return {
    sample = sample, stream = stream, drawn = paused.drawn, tail = paused.tail, group = group,
    own = Cache.segment(table.move(sample.ids, 1, #sample.ids, 2, { ids[#ids] }), prefix),
    pause_at = paused.drawn + (group.pause_after or math.huge),
  }
end

---@param request rille.Request
local function pause(request)
  request.group.is_paused = true
  request.sample.paused = { key = request.stream.key, counter = request.stream.counter,
    drawn = request.drawn, tail = request.tail }
end

---@param groups rille.Group[]
---@param cache rille.Cache
---@return rille.Request[]
function Rollout:requests_for(groups, cache)
  local options, requests = self.options, {}
  local root = random.stream(options.seed or random.default:bits(), "sample", options.step or 0)
  local drawn = options.drawn or {}
  for _, group in ipairs(groups) do
    if not group.is_paused then
      self:add_samples(group, root, drawn)
      engine_hooks.begin(group, self.model)
    end
    local shared = table.move(image_tokens.marked_ids(group), 1, #group.prompt_ids - 1, 1, {})
    local prefix = #shared > 0 and engine_hooks.prefix(cache, shared) or nil
    for _, sample in ipairs(group.samples) do
      requests[#requests + 1] = sample.paused and request_for(sample, group, prefix)
    end
    group.is_paused = nil
  end
  return requests
end

---@param ready rille.Request[]
---@return rille.Draw
function Rollout:draw_for(ready)
  local samples, bits, banned, bans = {}, {}, {}, false
  for i, request in ipairs(ready) do
    local is_short = request.drawn < self.options.min_new_tokens
    samples[i], bits[i], banned[i] = request.sample, request.stream:bits(), {}
    bans = bans or is_short
    for j, id in ipairs(self.stop_ids) do
      banned[i][j] = is_short and id or -1
    end
  end
  local device = self.model.device
  return { samples = samples, options = self.options, vocabulary = self.model.vocabulary,
    bits = tensor.tensor(bits, { dtype = "i64", device = device }),
    banned = bans and tensor.tensor(banned, { dtype = "i32", device = device }) or nil }
end

--- One forward pass. Gives the next token of each ready request, its log-prob and the entropy.
---@return integer[], number[], number[]
function Rollout:pass(forest, ready, rows, cache)
  local _ <close> = tensor.scope()
  local batch, draw = forest:batch(rows, self.model.device), self:draw_for(ready)
  local temperature = self.options.temperature > 0 and self.options.temperature or 1
  batch.cache, batch.samples = cache, draw.samples
  local logits = engine_hooks.logits(self.model, batch)
  local ids = engine_hooks.sample(logits, draw)
  if not (tensor.is_tensor(ids) and ids:numel() == #ready) then
    errors.fail("the hook engine.sample must give a tensor of %d token ids", #ready)
  end
  ids = ids:to("i32"):reshape(#ready) -- `argmax` gives i64
  local logprobs, entropies = engine_hooks.logprobs(self.model, logits, ids, temperature)
  return ids:to_list(), logprobs:to_list(), entropies:to_list()
end

local function append(request, id, logprob, entropy, mask)
  local sample = request.sample
  local at = #sample.ids + 1
  sample.ids[at], sample.logprobs[at], sample.entropies[at] = id, logprob, entropy
  table.insert(request.own.ids, id)
  if sample.mask then
    sample.mask[at] = mask
  end
end

---@param request rille.Request
---@param id integer
---@return boolean
function Rollout:completes_stop_text(request, id)
  if self.longest_stop == 0 then
    return false
  end
  local before, recent = #request.tail, request.tail .. self.model.tokenizer:token_bytes(id)
  request.tail = recent:sub(-self.longest_stop)
  for _, text in ipairs(self.options.stop) do
    if recent:find(text, math.max(1, before - #text + 2), true) then
      return request.drawn >= self.options.min_new_tokens
    end
  end
  return false
end

--- How many more tokens a sample can take, drawn or added.
---@param request rille.Request
---@return number
function Rollout:room_in(request)
  local sample, most = request.sample, request.group.max_total_tokens or math.huge
  return math.min(most, self.model.context - #sample.prompt_ids) - #sample.ids
end

--- Adds the environment's answer to a sample that has stopped. Tells whether the sample goes on.
---@param request rille.Request
---@param added integer[]
---@return boolean
function Rollout:add_answer(request, added)
  local sample = request.sample
  local fits = type(added) ~= "table" or #added < self:room_in(request)
  if not fits or request.drawn >= self.options.max_new_tokens then
    sample.finish = "length"
    return false
  end
  self.model:check_ids(added, "what rl.turn adds", #sample.prompt_ids + #sample.ids)
  sample.mask, sample.finish, sample.text, request.tail = sample.mask or {}, nil, nil, ""
  for at = #sample.mask + 1, #sample.ids do
    sample.mask[at] = 1
  end
  for _, id in ipairs(added) do
    append(request, id, 0.0, 0.0, 0)
  end
  sample.tool_rounds = #added > 0 and (sample.tool_rounds or 0) + 1 or sample.tool_rounds
  return true
end

--- Takes a request out if it has ended, or if its time to pause has come. Tells whether it stays.
---@param request rille.Request
---@param goes_on? boolean
---@return boolean
function Rollout:settle(request, goes_on)
  if not goes_on then
    engine_hooks.finish(request.sample, request.group, self.model)
  elseif request.drawn >= request.pause_at then
    pause(request)
  else
    return true
  end
  self.scheduler:remove(request)
  return false
end

--- Acts on what the environment gave. Tells whether the request can draw its next token.
---@param request rille.Request
---@param answer any Ids, nothing, or a turn that is pending.
---@return boolean
function Rollout:take_answer(request, answer)
  if type(answer) == "table" and answer.poll then
    self.scheduler:park(request)
    self.pending:add(request, answer)
    return false
  end
  return self:settle(request, answer and self:add_answer(request, answer))
end

--- Adds a drawn token to its sample, and lets the environment answer if the sample stops there.
---@param request rille.Request
function Rollout:advance(request, id, logprob, entropy)
  local sample, at_stop_token = request.sample, self.is_stop[id] or false
  append(request, id, logprob, entropy, 1)
  request.drawn = request.drawn + 1
  local stops = at_stop_token or self:completes_stop_text(request, id)
  if not stops and request.drawn < self.options.max_new_tokens and self:room_in(request) > 0 then
    self:settle(request, true)
    return
  end
  local shown = table.move(sample.ids, 1, #sample.ids - (at_stop_token and 1 or 0), 1, {})
  sample.text = self.model.tokenizer:decode(shown, { skip_special = true })
  sample.finish = stops and "stop" or "length"
  self:take_answer(request, stops and engine_hooks.turn(sample, {
    model = self.model, group = request.group, key = request.stream.key,
    at_stop_token = at_stop_token, default = self.options.turn,
  }))
end

---@param groups rille.Group[]
---@param cache rille.Cache
function Rollout:run(groups, cache)
  local scheduler = Scheduler.new(self:requests_for(groups, cache), cache, self.options)
  local pending <close> = PendingTurns.new()
  self.scheduler, self.pending = scheduler, pending
  repeat
    pending:collect(function(request, answer)
      if self:take_answer(request, answer) then
        scheduler:wake(request)
      end
    end)
    local forest, ready, rows = scheduler:plan()
    if forest then
      local ids, logprobs, entropies = self:pass(forest, ready, rows, cache)
      for i, request in ipairs(ready) do
        self:advance(request, ids[i], logprobs[i], entropies[i])
      end
    end
  until not (forest or pending:nap())
end

---@param model rille.Model
---@param prompts rille.Prompt[]
---@param options rille.GenerateOptions
---@return rille.Group[]
return function(model, prompts, options)
  local rollout, groups = Rollout.new(model, engine_options.complete(options)), {}
  for place, prompt in ipairs(prompts) do
    groups[place] = rollout:group_for(prompt, place)
  end
  local _ <close> = autograd.no_grad()
  local _ <close> = memory_advice.during("sampling")
  engine_hooks.cache(model, rollout.options, function(cache) rollout:run(groups, cache) end)
  return groups
end
