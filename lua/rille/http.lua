local errors = require("rille.errors")
local host = require("rille.host.http")
local json = require("rille.json")
local poll = require("rille.poll")
local system = require("rille.host.system")

--- Many HTTP requests at once, with time-outs, retries and a cap on the size of replies.
---@class rille.http
local M = {}

--- The statuses after which the same request might work.
M.IS_BUSY = { [408] = true, [429] = true, [500] = true, [502] = true, [503] = true, [504] = true }

local LONGEST_PAUSE, POLL_SECONDS = 60, 0.02

---@class rille.http.Limits
---@field concurrency? integer Requests under way at once; 16 by default. The others wait in order.
---@field timeout? number Seconds for each attempt, from when it is sent; 60.
---@field retries? integer Further attempts after a time-out, a lost connection or a busy server; 3.
---@field pause? number Seconds before the first retry; 0.5. It doubles, and Retry-After beats it.
---@field max_bytes? integer Of a reply; 4 MiB.
local DEFAULTS = { concurrency = 16, timeout = 60, retries = 3, pause = 0.5, max_bytes = 4 << 20 }

---@class rille.http.Request
---@field url string No redirect is followed.
---@field json? any What to POST. Without it the request is a GET.
---@field key? string A bearer token. It is blanked out of `problem`.

---@class rille.http.Reply
---@field status integer 0 if none came.
---@field body string
---@field problem? string Unless a whole reply came with a status of 2xx: why not, in one line.

--- A request that was started.
---@class rille.http.Call
---@field reply? rille.http.Reply Once it has ended.
---@field package client rille.http.Client
---@field package request rille.http.Request
---@field package attempts integer
---@field package due? number When to try again.
---@field package transfer? rille.host.http.Transfer
local Call = {}
Call.__index = Call

--- Closing it abandons the calls that have not ended.
---@class rille.http.Client
---@field package limits rille.http.Limits
---@field private queue rille.http.Call[] From `first` to `last`.
---@field private first integer
---@field private last integer
---@field private active rille.http.Call[] A call keeps its place while it pauses.
local Client = {}
Client.__index = Client

--- Tells whether a text can be the address of a request.
---@param text string
---@return boolean
function M.is_url(text)
  return text:find("^https?://[^%s%c/][^%s%c]*$") ~= nil
end

--- Refuses an option's address if it cannot be called, or if its password would be stored.
---@param url string
---@param flag string
function M.check_url(url, flag)
  if url:find("^%a+://[^/]*@") then
    errors.usage("%s: an address must hold no password, since options are stored and shown; give "
      .. "a key through the environment", flag)
  elseif not M.is_url(url) then
    errors.usage("%s: %q is no address that starts with http:// or https://", flag, url)
  end
end

--- Makes a client.
---@param limits? rille.http.Limits
---@return rille.http.Client
function M.client(limits)
  limits = setmetatable(limits or {}, { __index = DEFAULTS })
  return setmetatable({ limits = limits, queue = {}, first = 1, last = 0, active = {} }, Client)
end

--- The start of a text that a server wrote, fit for a message.
---@param text string
---@param key? string Servers repeat the keys that they refuse.
---@return string
function M.excerpt(text, key)
  text = key and text:gsub(key:gsub("%p", "%%%0"), "[key]") or text
  local terminal = require("rille.terminal")
  return terminal.shorten(terminal.plain((text:sub(1, 2000):gsub("%s+", " "))), 300)
end

---@package
function Call:send()
  local request, limits = self.request, self.client.limits
  local headers = { "User-Agent: rille", "Expect:" } -- waiting for "100 Continue" costs a second
  headers[#headers + 1] = request.json ~= nil and "Content-Type: application/json" or nil
  headers[#headers + 1] = request.key and "Authorization: Bearer " .. request.key or nil
  local transfer, problem = host.start(request.url, {
    headers = headers, timeout = limits.timeout, certificates = os.getenv("SSL_CERT_FILE"),
    body = request.json ~= nil and json.encode(request.json) or nil,
  }, limits.max_bytes)
  self.transfer = transfer or errors.fail("%s", problem)
  self.attempts, self.due = self.attempts + 1, nil
end

--- Takes the result of the attempt under way, if it has one: as the reply, or to try again.
---@package
function Call:collect()
  local status, body, retry_after, problem, is_transient = self.transfer:result()
  if not status then
    return
  end
  self.transfer:close()
  self.transfer = nil
  local limits = self.client.limits
  if (is_transient or M.IS_BUSY[status]) and self.attempts <= limits.retries then
    local pause = retry_after > 0 and retry_after or limits.pause * 2 ^ (self.attempts - 1)
    self.due = system.now() + math.min(pause, LONGEST_PAUSE)
    return
  elseif not problem and status // 100 ~= 2 then
    problem = ("status %d%s"):format(status, body:find("%S") and ": " .. body or "")
  end
  problem = problem and M.excerpt(problem, self.request.key)
    .. (self.attempts > 1 and (" (tried %d times)"):format(self.attempts) or "")
  self.reply = { status = status, body = body, problem = problem }
end

--- Moves all of its client's calls on, without waiting.
---@return rille.http.Reply? reply Once this call has ended.
function Call:poll()
  if not self.reply then
    self.client:advance()
  end
  return self.reply
end

--- Waits for the reply. Attached clients are served meanwhile, and Ctrl-C raises.
---@return rille.http.Reply
function Call:wait()
  while not self.reply do
    poll()
    self.client:advance(POLL_SECONDS)
  end
  return self.reply
end

--- Abandons the call, if it has not ended.
function Call:cancel()
  if self.transfer then
    self.transfer:close()
  end
  self.reply = self.reply or { status = 0, body = "", problem = "the request was abandoned" }
  self.transfer, self.due = nil, nil
end

--- Drops the calls that have ended, and sends those whose turn has come.
---@private
function Client:refill()
  local active = {}
  for _, call in ipairs(self.active) do
    active[#active + 1] = not call.reply and call or nil
  end
  while #active < self.limits.concurrency and self.first <= self.last do
    local call = self.queue[self.first]
    active[#active + 1] = not call.reply and call or nil
    self.queue[self.first], self.first = nil, self.first + 1
  end
  self.active = active
  for _, call in ipairs(active) do
    if call.due and call.due <= system.now() then
      call:send()
    end
  end
end

--- Moves all calls on. They make progress only within this, `poll` and `wait`.
---@param seconds? number The longest that it waits for one to have something to do; 0 by default.
function Client:advance(seconds)
  self:refill()
  host.advance(seconds or 0)
  for _, call in ipairs(self.active) do
    if call.transfer then
      call:collect()
    end
  end
end

--- Queues a request, and returns at once.
---@param request rille.http.Request
---@return rille.http.Call
function Client:start(request)
  if not M.is_url(request.url) then
    errors.fail("%s is no address that starts with http:// or https://", json.encode(request.url))
  end
  local call = setmetatable({ client = self, request = request, attempts = 0, due = 0 }, Call)
  self.last = self.last + 1
  self.queue[self.last] = call
  return call
end

--- Abandons the calls that have not ended.
function Client:close()
  for _, call in ipairs(self.active) do
    call:cancel()
  end
  for index = self.first, self.last do
    self.queue[index]:cancel()
  end
  self:refill()
end

Client.__close = Client.close

return M
