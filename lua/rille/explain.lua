local errors = require("rille.errors")
local home = require("rille.home")
local plain_text = require("rille.plain_text")

--- Turns any error into one message that points at the user's own code.
---@class rille.explain
local M = {}

---@class rille.Explained: rille.Failure
---@field file? string The user's file in which it was raised.
---@field line? integer
---@field cause string The message as it was raised.
---@field traceback string

local NOT_ASCII = "; outside strings and comments, Lua takes only ASCII: retype any curly quote or "
  .. "no-break space, and save the file as UTF-8"

local warned = {}

local function is_users(source)
  local path = source:match("^@(.*)")
  return source == "=(command line)" or path ~= nil
    and path:find(home .. "/lua/", 1, true) ~= 1 and path:find(home .. "/pipelines/", 1, true) ~= 1
end

--- The innermost frame of the user's code, unless the error came from a hook that it only wraps.
local function users_frame()
  for level = 3, 200 do
    local frame = debug.getinfo(level, "Slf")
    if frame == nil or require("rille.hooks").is_inner[frame.func] then
      return nil
    elseif is_users(frame.source) then
      return frame
    end
  end
end

local function message_of(problem)
  local has_text = type(problem) ~= "table" or (getmetatable(problem) or {}).__tostring
  return tostring(has_text and problem or problem.message or "an error was raised with a table")
end

--- Puts a file's whole path in place of the short form that Lua gives in a message.
---@param message string
---@param path string
---@return string
function M.with_whole_path(message, path)
  local tail, rest = message:match("^%.%.%.(.-)(:%d+:.*)$")
  return tail and path:sub(#path - #tail + 1) == tail and path .. rest or message
end

--- A message handler for `xpcall`. An error that it has already explained passes through.
---@param problem any
---@return rille.Explained
function M.handler(problem)
  local is_failure = errors.is_failure(problem)
  if is_failure and (problem.traceback or problem.is_interruption) then
    return problem
  end
  local exit_code, message = is_failure and problem.exit_code or 1, message_of(problem)
  local frame = exit_code == 1 and users_frame()
  local file = frame and frame.source:sub(2) or nil
  if frame and file then
    message = M.with_whole_path(message, file)
    local position, rest = message:match("^([^\n]-%.lua):%d+: (.*)$")
    local is_librarys = position and (position:find("^%.%.%.") or not is_users("@" .. position))
    local is_worded = is_failure and file:find(home .. "/features/", 1, true) == 1
    if not (is_worded or message:find(file .. ":", 1, true)) then
      message = ("%s:%d: %s"):format(file, frame.currentline, is_librarys and rest or message)
    end
  end
  message = require("rille.memory_advice").add_to(message)
  local explained = errors.new(exit_code, message) --[[@as rille.Explained]]
  explained.file, explained.cause = file, message_of(problem)
  explained.line = frame and frame.currentline or nil
  explained.traceback = debug.traceback("", 2)
  return explained
end

--- Lua takes any bytes in a string, but one in a Windows code page never equals a model's text.
local function warn_of_encoding(code, path)
  local _, fault = utf8.len(code)
  if fault and not warned[path] then
    warned[path] = true
    local line = select(2, plain_text.normal(code:sub(1, fault)):gsub("\n", "")) + 1
    require("rille.terminal").warn(("%s:%d: this line is not UTF-8, as data and samples are; save "
      .. "the file as UTF-8"):format(path, line))
  end
end

--- Compiles a user's Lua file, as saved by any editor.
---@param text string
---@param path string
---@param prelude? string Code to put before the first line's own.
---@param globals? table
---@return function
function M.compile(text, path, prelude, globals)
  local code = text:gsub("^\u{FEFF}", ""):gsub("^#", "--")
  local chunk, problem = load((prelude or "") .. code, "@" .. path, "t", globals or _G)
  if chunk == nil then
    local message = M.with_whole_path(problem --[[@as string]], path)
    errors.fail("%s%s%s", message:find(path, 1, true) and "" or path .. ": ", message,
      message:find("near '<\\[12]%d%d>'$") and NOT_ASCII or "")
  end
  warn_of_encoding(code, path)
  return chunk --[[@as function]]
end

return M
