local errors = require("rille.errors")
local json = require("rille.json")
local show = require("rille.repl.show")
local terminal = require("rille.terminal")

--- `status`, `metrics` and `samples`: the commands that need only what a job has published. A
--- client runs them itself, so they never wait for the job.
---@class rille.attach.views
local M = {}

--- Gives a topic's text, what the job is doing, and for how many seconds it has done so.
---@alias rille.attach.Look fun(topic: string): string, string?, number?

local NAMES = { status = true, metrics = true, samples = true, interrupt = true }

local function sample_text(number, sample)
  local facts = {}
  for _, key in ipairs({ "reward", "advantage", "finish" }) do
    local value = sample[key]
    facts[#facts + 1] = type(value) == "number" and ("%s %.4g"):format(key, value)
      or type(value) == "string" and terminal.plain(value) or nil
  end
  return ("%3d  %s%s"):format(number, #facts > 0 and table.concat(facts, ", ") .. ": " or "",
    type(sample.text) == "string" and terminal.plain(sample.text) or show.brief(sample))
end

local SAMPLE_LIST = {
  __tostring = function(samples)
    local lines = { samples[1] and ("step %s"):format(samples[1].step) or "no samples yet" }
    local prompt
    for number, sample in ipairs(samples) do
      if type(sample.prompt) == "string" and sample.prompt ~= prompt then
        prompt = sample.prompt
        lines[#lines + 1] = "prompt: " .. terminal.plain(prompt)
      end
      lines[#lines + 1] = sample_text(number, sample)
    end
    return table.concat(lines, "\n")
  end,
}

local function record(value, topic)
  if not json.is_object(value) then
    errors.fail("the job's %s cannot be read", topic)
  end
  return value
end

--- The three commands.
---@param look rille.attach.Look
---@return table<string, function>
function M.commands(look)
  local commands = {}

  --- The run's state: steps done, what it is doing, its features and its last live changes.
  ---@return table
  function commands.status()
    local text, activity, seconds = look("status")
    local status = record(json.decode(text, "the job's status"), "status")
    status.activity = activity
    status.activity_seconds = seconds and (seconds * 100 // 1) / 100
    return status
  end

  --- The last finished step's line of metrics.jsonl. It is empty until this launch has one.
  ---@return table<string, any>
  function commands.metrics()
    local text = look("metrics")
    return record(json.decode(text ~= "" and text or "{}", "the job's metrics"), "metrics")
  end

  --- The last finished step's lines of samples.jsonl, as a list.
  ---@param count? integer Only the first so many.
  ---@return table[]
  function commands.samples(count)
    if count ~= nil and math.type(count) ~= "integer" then
      errors.usage("samples takes a count, not %s", show.brief(count))
    end
    local all, list = json.decode("[" .. look("samples") .. "]", "the job's samples"), {}
    for i = 1, math.min(count or #all, #all) do
      list[i] = record(all[i], "samples")
    end
    return setmetatable(list, SAMPLE_LIST)
  end

  return commands
end

--- Tells whether `code` uses these commands or `interrupt`, and no other name but `print`.
---@param code string
---@return boolean
function M.suffice_for(code)
  local bare = code:gsub('"[^"\\]*"', '""'):gsub("'[^'\\]*'", "''"):gsub("%.%.", " ")
  local uses_one = false
  for word in bare:gsub("[.:][%a_][%w_]*", ""):gmatch("%f[%w_][%a_][%w_]*") do
    if not (NAMES[word] or word == "print" or word == "return") then
      return false
    end
    uses_one = uses_one or NAMES[word] == true
  end
  return uses_one and not bare:gsub("[=~<>]=", ""):find("=")
end

--- Tells whether a session has given one of these names, or `print`, another meaning.
---@param session rille.repl.Session
---@return boolean
function M.are_hidden_in(session)
  local locals = session.locals
  return (locals.status or locals.metrics or locals.samples or locals.interrupt or locals.print)
    ~= nil
end

return M
