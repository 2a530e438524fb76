--- The grader for an HTTP service, which gets a POST for each sample.
local http = require("rille.http")
local outside = require("rille.rewards.outside")

---@param url string
---@param options table<string, any>
---@return rille.rewards.Grader
return function(url, options)
  http.check_url(url, "--reward")
  local key = options.service_key_env and outside.key(options.service_key_env, "--service-key-env")
  local exchange = {
    name = "the reward service " .. url, url = url, key = key,
    ask = function(job) return job.record end,
    take = function(job, body) return outside.accept(job, body, key) end,
  }
  return { score = function(_, groups)
    outside.post(outside.jobs(groups, options), options, exchange)
  end }
end
