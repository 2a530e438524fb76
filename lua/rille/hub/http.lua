local IS_BUSY = require("rille.http").IS_BUSY
local host = require("rille.host.http")
local settings = require("rille.hub.settings")
local system = require("rille.host.system")

--- Requests to the hub: the token, redirects and retries.
---@class rille.hub.http
local M = {}

---@class rille.hub.Answer
---@field status integer 0 if none came.
---@field headers table<string, string> By lower-case name.
---@field problem? string Why the answer is not whole.
---@field is_transient? boolean Whether that might pass.

---@class rille.hub.Request
---@field url string
---@field on_body? fun(bytes: string, answer: rille.hub.Answer) For a success. HEAD is sent if nil.
---@field from? integer The first byte that is wanted.

local MAX_REDIRECTS, MAX_FAILURES, LONGEST_WAIT = 10, 5, 60

--- The scheme, host and port of an address.
---@param url string
---@return string?
local function origin(url)
  return url:match("^https?://[^/?#]*")
end

---@param url string
---@param request rille.hub.Request
---@return rille.hub.Answer
local function exchange(url, request)
  local headers = { "User-Agent: rille", "Accept-Encoding: identity" }
  local token = origin(url) == origin(settings.endpoint()) and settings.token()
  headers[#headers + 1] = token and "Authorization: Bearer " .. token or nil
  headers[#headers + 1] = (request.from or 0) > 0 and ("Range: bytes=%d-"):format(request.from)
    or nil
  local answer = { status = 0, headers = {} } ---@type rille.hub.Answer
  local has_all_headers = false
  local function on_header(line)
    has_all_headers = not line:find("%S")
    local status = line:match("^HTTP/%S+ (%d+)")
    local name, value = line:match("^([%w-]+):%s*(.*%S)")
    if status then
      answer.status, answer.headers = tonumber(status, 10), {}
    elseif name then
      answer.headers[name:lower()] = value
    end
  end
  local function on_body(bytes)
    if answer.status // 100 == 2 then
      request.on_body(bytes, answer)
    end
  end
  answer.problem, answer.is_transient = host.send(url, {
    headers = headers,
    head_only = request.on_body == nil,
    timeout = settings.timeout(request.on_body ~= nil),
    certificates = settings.certificates(),
  }, on_header, on_body)
  if not (answer.problem or has_all_headers) then -- libcurl takes that for an answer with no body
    answer.problem, answer.is_transient = "the connection closed in the answer's headers", true
  end
  return answer
end

--- The whole address that a redirect from `url` means.
---@param url string
---@param location string
---@return string
local function join(url, location)
  if location:find("^%a[%w+.-]*:") then
    return location
  elseif location:find("^//") then
    return url:match("^%a+:") .. location
  end
  return (location:find("^/") and origin(url) or url:match("^[^?#]*/")) .. location
end

--- Sends a request once. HEAD follows only relative redirects, since it is the hub, and not the
--- store that it points to, that describes a file.
---@param request rille.hub.Request
---@return rille.hub.Answer
function M.send(request)
  local url = request.url
  for _ = 0, MAX_REDIRECTS do
    local answer = exchange(url, request)
    local location = answer.status // 100 == 3 and answer.headers.location
    if not location or not request.on_body and location:find("^[%a:]*//") then
      return answer
    end
    local allowed = url:find("^https:") and "^https://%C*$" or "^https?://%C*$"
    url = join(url, location)
    if not url:find(allowed) then
      return { status = 0, headers = {}, problem = "refused a redirect to " .. url }
    end
  end
  return { status = 0, headers = {}, problem = "too many redirects" }
end

--- Tells whether an answer is a fault of the network or the server, and not a verdict.
---@param answer rille.hub.Answer
---@return boolean
function M.is_outage(answer)
  return answer.problem ~= nil or IS_BUSY[answer.status] == true
end

--- Repeats an attempt, with growing pauses, while the connection breaks or the server is busy.
---@param attempt fun(): rille.hub.Answer, boolean? Also tells whether it got further than ever.
---@return rille.hub.Answer last
function M.persist(attempt)
  local failures = 0
  while true do
    local answer, has_advanced = attempt()
    failures = has_advanced and 0 or failures + 1
    if failures == MAX_FAILURES or not (answer.is_transient or IS_BUSY[answer.status]) then
      return answer
    elseif not has_advanced then
      local asked = tonumber((answer.headers["retry-after"] or ""):match("^%d+$"))
      system.sleep(math.min(asked or (1 << failures) / 2, LONGEST_WAIT))
    end
  end
end

return M
