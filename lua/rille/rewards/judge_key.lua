local outside = require("rille.rewards.outside")

--- Chooses the key that a judge's endpoint is sent.
---@class rille.rewards.judge_key
local M = {}

local USUAL = "OPENAI_API_KEY"
local OPENAI = { "^https://api%.openai%.com$", "^https://[%w-]+%.api%.openai%.com$" }
local THIS_HOST = { "^localhost$", "^127%.%d+%.%d+%.%d+$", "^0%.0%.0%.0$", "^%[::1%]$" }

local function matches(text, patterns)
  for _, pattern in ipairs(patterns) do
    if text:find(pattern) then
      return true
    end
  end
  return false
end

--- The scheme, the host and any port that is not the scheme's own.
local function origin_of(url)
  local origin = url:lower():match("^%a+://[^/?#]*") or ""
  return origin:match("^(https:.*):443$") or origin:match("^(http:.*):80$") or origin
end

--- Tells whether OPENAI_API_KEY is meant for an address: OpenAI's over https, one on this host, or
--- one on the server for which OpenAI's own clients have been set up.
---@param url string
---@param base_url? string The value of OPENAI_BASE_URL.
---@return boolean
function M.is_meant_for(url, base_url)
  local origin = origin_of(url)
  local host = origin:gsub("^%a+://", ""):gsub(":%d+$", "")
  return matches(origin, OPENAI) or matches(host, THIS_HOST) or origin == origin_of(base_url or "")
end

--- The key for an endpoint, if it is to get one.
---@param url string
---@param variable? string That of `--judge-key-env`, whose key goes to any address.
---@return string? key
---@return string? advice To follow a refusal, if there is no key.
function M.find(url, variable)
  local is_sent = variable or M.is_meant_for(url, os.getenv("OPENAI_BASE_URL"))
  variable = variable or USUAL
  local key = is_sent and outside.key(variable, variable ~= USUAL and "--judge-key-env" or nil)
  return key or nil, not key and (is_sent and "; no key was sent, since " .. USUAL .. " is not set"
    or "; no key was sent: name its variable, as in --judge-key-env " .. USUAL) or nil
end

return M
