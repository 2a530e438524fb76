local errors = require("rille.errors")

--- The options of rewards.
---@class rille.rewards.options
local M = {}

---@type rille.OptionGroup
M.group = {
  title = "Reward",
  { name = "reward", metavar = "NAME",
    help = "A built-in reward, a Lua file, command:LINE, a URL, model:NAME or judge:NAME; or a sum "
      .. "such as 'math + 0.2*format'. A task has its own",
    known_as = { trl = "reward_funcs", verl = "custom_reward_function.path" } },
  { name = "answer_key", metavar = "COLUMN", help = "The column of answers, if not answer" },
  { name = "grader_timeout", type = "duration", default = 60, above = 0, live = true,
    help = "How long a command, a service or a judge's endpoint may take over one sample" },
  { name = "grader_retries", type = "integer", default = 3, min = 0, live = true,
    help = "Further attempts after it fails in a way that may pass" },
  { name = "grader_concurrency", type = "integer", min = 1, max = 256, live = true,
    help = "Requests at once, by default 16; or copies of a command, by default 1" },
  { name = "grader_failure", default = "stop", choices = { "stop", "skip" }, live = true,
    help = "When the attempts are spent: stops the run, or leaves the sample unscored" },
  { name = "service_key_env", metavar = "VARIABLE",
    help = "The environment variable that holds a service's bearer token" },
  { name = "judge_url", metavar = "URL",
    help = "An OpenAI-compatible endpoint, up to /v1; without it the judge is a local model" },
  { name = "judge_key_env", default = "OPENAI_API_KEY", metavar = "VARIABLE",
    help = "The environment variable that holds the endpoint's key" },
  { name = "judge_prompt", metavar = "FILE", help = "A Jinja template of what the judge is asked" },
  { name = "judge_scale", type = "number", default = 10, above = 0,
    help = "The judge's highest score, which gives a reward of 1" },
  { name = "judge_max_tokens", type = "integer", default = 512, min = 1, live = true,
    help = "Of the judge's reply" },
}

--- Who reads an option, by the start of its name.
local READERS = {
  { "^grader_", "a command, a service or a judge's endpoint", "command", "service", "endpoint" },
  { "^service_", "a service", "service" },
  { "^judge_key", "a judge with --judge-url", "endpoint" },
  { "^judge_", "a judge", "judge" },
}

--- A view of a command's options in which those that it lacks have their defaults.
---@param given table<string, any>
---@return table<string, any>
function M.with_defaults(given)
  local defaults = {}
  for _, option in ipairs(M.group) do
    defaults[option.name] = option.default
  end
  return setmetatable({}, { __index = function(_, name) return given[name] or defaults[name] end })
end

--- Refuses an option that nothing in the reward would read.
---@param options table<string, any>
---@param has_kind table<string, boolean>
function M.check_used(options, has_kind)
  for _, option in ipairs(M.group) do
    for _, readers in ipairs(options[option.name] ~= option.default and READERS or {}) do
      if option.name:find(readers[1])
        and not (has_kind[readers[3]] or has_kind[readers[4]] or has_kind[readers[5]]) then
        errors.usage("--%s is for %s, and --reward has none", option.name:gsub("_", "-"),
          readers[2])
      end
    end
  end
end

return M
