local assign = require("rille.rewards.assign")
local errors = require("rille.errors")
local http = require("rille.http")
local json = require("rille.json")
local layouts = require("rille.data.layouts")
local terminal = require("rille.terminal")

--- What commands, services, judges and reward models share.
---@class rille.rewards.outside
local M = {}

--- One sample, as a grader sees it.
---@class rille.rewards.Job
---@field sample rille.rewards.Sample
---@field where string
---@field record table Its `prompt`, `completion`, `answer`, `finish` and `row`.

--- The samples of some groups, in order.
---@param groups rille.rewards.Group[]
---@param options table<string, any>
---@return rille.rewards.Job[]
function M.jobs(groups, options)
  local jobs = {}
  for _, group in ipairs(groups) do
    local prompt = group.row and layouts.find_prompt(group.row, group.where, options) or nil
    for _, sample in ipairs(group.samples) do
      local record = json.object({ prompt = prompt or json.null })
      record.completion = sample.text
      record.answer = sample.answer == nil and json.null or sample.answer
      record.finish, record.row = sample.finish or "stop", group.row or json.null
      jobs[#jobs + 1] = { sample = sample, where = group.where, record = record }
    end
  end
  return jobs
end

--- Sets a sample's reward from a grader's JSON.
---@param job rille.rewards.Job
---@param text string
---@param key? string To be kept out of the problem.
---@return string? problem
function M.accept(job, text, key)
  local ok, value = errors.try(json.decode, text)
  if not ok or assign(job.sample, value) then
    return "the reply is not JSON with a number, null or an object of numbers: "
      .. http.excerpt(text, key)
  end
end

local has_warned = {}

--- Leaves a sample unscored. The first time, it says why.
---@param name string The grader's.
---@param job rille.rewards.Job
---@param problem string
function M.skip(name, job, problem)
  job.sample.is_ungraded = true
  if not has_warned[name] then
    has_warned[name] = true
    terminal.warn(("%s: %s (while scoring %s); such samples are left unscored"):format(name,
      problem, job.where))
  end
end

--- Stops the run or skips the sample, as `--grader-failure` says.
---@param name string
---@param job rille.rewards.Job
---@param problem string
---@param options table<string, any>
function M.give_up(name, job, problem, options)
  if options.grader_failure == "stop" then
    errors.fail("%s: %s (while scoring %s)", name, problem, job.where)
  end
  M.skip(name, job, problem)
end

--- The key in an environment variable, without the white space that pasting adds.
---@param variable string
---@param flag? string With it the variable must be set. It is not named, since it may be a key.
---@return string?
function M.key(variable, flag)
  local key = (os.getenv(variable) or ""):match("^%s*(.-)%s*$")
  if key == "" and flag then
    errors.usage("%s must name an environment variable that is set", flag)
  elseif key:find("%G") then
    errors.fail("the key in %s holds a space or a character that is not ASCII", variable)
  end
  return key ~= "" and key or nil
end

---@class rille.rewards.Exchange
---@field name string
---@field url string
---@field key? string
---@field advice? string Follows a problem if the server refused to let us in.
---@field ask fun(job: rille.rewards.Job): any What to post.
---@field take fun(job: rille.rewards.Job, body: string): string? Gives a problem, if there is one.

--- Posts a request for each job, many at once.
---@param jobs rille.rewards.Job[]
---@param options table<string, any>
---@param exchange rille.rewards.Exchange
function M.post(jobs, options, exchange)
  local client <close> = http.client({ concurrency = options.grader_concurrency,
    timeout = options.grader_timeout, retries = options.grader_retries })
  local calls = {}
  for i, job in ipairs(jobs) do
    calls[i] = client:start({ url = exchange.url, key = exchange.key, json = exchange.ask(job) })
  end
  for i, job in ipairs(jobs) do
    local reply = calls[i]:wait()
    local problem = reply.problem or exchange.take(job, reply.body)
    if problem then
      local is_refused = reply.status == 401 or reply.status == 403
      M.give_up(exchange.name, job, problem .. (is_refused and exchange.advice or ""), options)
    end
  end
end

--- Loads a model that grades, on the run's device.
---@param name string
---@param options table<string, any>
---@param head? string
---@return rille.Model
function M.model(name, options, head)
  local how = { offline = options.offline, frozen = true, head = head }
  if options.device then -- rewards load before the policy has chosen it
    return require("rille.inputs").model(options, true, name, how)
  end
  return require("rille.models").load(name, how)
end

--- Puts a zero-width space into whatever spells a special token, so that a completion cannot end
--- its own turn and write the grader's.
---@param text string
---@param tokenizer? rille.Tokenizer Without it, only the usual form `<|name|>` is known.
---@return string
function M.defused(text, tokenizer)
  text = text:gsub("<(|[%w_]+|>)", "<\u{200b}%1")
  for _, id in ipairs(tokenizer and tokenizer:encode(text, { add_special_tokens = false }) or {}) do
    if tokenizer and tokenizer:decode({ id }, { skip_special = true }) == "" then
      text = text:gsub(tokenizer:token_bytes(id):gsub("%p", "%%%0"), function(token)
        return (token:gsub(utf8.charpattern, "%0\u{200b}", 1))
      end)
    end
  end
  return text
end

return M
