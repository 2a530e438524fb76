local Connection = require("rille.attach.connection")
local Session = require("rille.repl.session")
local address = require("rille.sockets.address")
local complete = require("rille.repl.complete")
local console = require("rille.repl.console")
local errors = require("rille.errors")
local fs = require("rille.fs")
local interrupt = require("rille.host.interrupt")
local show = require("rille.repl.show")
local terminal = require("rille.terminal")
local views = require("rille.attach.views")

--- `rille attach`: a REPL whose code runs in a job.
---@class rille.attach.Client
---@field private connection rille.attach.Connection
---@field private timeout number
---@field private looks rille.repl.Session Runs here what needs only the job's published state.
---@field private are_views_hidden? boolean
local Client = {}
Client.__index = Client

local PATIENCE_SECONDS, COMPLETION_SECONDS = 2, 1
local IDLE = { starting = true, paused = true, saving = true, ["between steps"] = true,
  ["attached code"] = true }

local function connect(options)
  local endpoint, keys = address.resolve(options.run, options)
  return Connection.open(endpoint, options.run, keys)
end

--- The answer to the last request. Raises if the job ends first.
---@private
function Client:answer(seconds)
  local answer = self.connection:await(seconds)
  if not answer and self.connection.ending then
    errors.fail("the job %s", self.connection.ending)
  end
  return answer
end

---@package
function Client:look(topic)
  self.connection:send("look", topic)
  local answer = self:answer(math.huge) --[[@as table]]
  return answer[1], answer[2], tonumber(answer[3])
end

---@package
function Client:interrupt()
  local _, activity = self:look("activity")
  if IDLE[activity] then
    errors.fail("no step is under way")
  end
  self.connection:send("interrupt")
  self:answer(math.huge)
  return "interrupting " .. activity
end

---@private
---@return boolean ok, string text
function Client:evaluate_in_job(code)
  self.connection:send("evaluate", code, self.timeout, fs.absolute("."))
  local answer = self:answer(PATIENCE_SECONDS)
  if not answer and terminal.is_live then
    terminal.status("waiting for the job, which runs code between its steps; Ctrl-C cancels")
  end
  answer = answer or self:answer(math.huge) --[[@as table]]
  self.are_views_hidden = answer[3] == "true"
  return answer[1] == "true", answer[2]
end

--- Evaluates code and shows the outcome.
---@private
---@return boolean ok
function Client:evaluate(code)
  local ok, text, is_answered
  local was_interrupted = interrupt.guard(function()
    if views.suffice_for(code) and not self.are_views_hidden then
      ok, text = self.looks:evaluate(code)
    else
      is_answered, ok, text = pcall(self.evaluate_in_job, self, code)
      ok, text = is_answered and ok, is_answered and text or tostring(ok)
    end
  end)
  terminal.status("")
  if was_interrupted then
    self.connection:cancel()
    ok, text = false, "interrupted"
  end
  return console.report(ok, text)
end

---@private
function Client:candidates(typed)
  self.connection:send("complete", typed)
  local answer, names = self.connection:await(COMPLETION_SECONDS), {}
  for name in (answer and answer[1] or ""):gmatch("[%w_]+") do
    names[#names + 1] = name
  end
  return answer and names or complete.candidates(self.looks, typed)
end

---@private
---@return boolean ok
function Client:converse()
  local evaluator, status = { prompt = "job" }, self.looks.commands.status
  function evaluator.evaluate(code)
    local word = code:match("^%s*(%a+)[%s()]*$")
    local ok = word == "exit" or word == "quit" or self:evaluate(code)
    evaluator.is_done = word == "exit" or word == "quit" or self.connection.ending ~= nil
    return ok
  end

  function evaluator.candidates(typed)
    return self:candidates(typed)
  end

  if console.is_interactive then
    local now = status()
    terminal.note(("%s, %s after step %s of %s. Type help, or Ctrl-D to leave."):format(
      now.pipeline, now.state, now.step, now.steps))
  end
  local ok = console.loop(evaluator)
  local is_there, now = pcall(status)
  if is_there and now.state == "paused" then
    terminal.warn("the job stays paused; attach again and resume() to let it go on")
  end
  return ok
end

--- Has the job reload files as they are saved, and shows its notes until it ends or Ctrl-C.
---@private
function Client:watch()
  self.connection:send("watch")
  terminal.note("watching the files of the features and the reward; Ctrl-C leaves")
  if not interrupt.guard(function() self.connection:await(math.huge) end) then
    terminal.note("the job " .. self.connection.ending)
  end
end

--- Does what the options of `rille attach` say.
---@param options table<string, any>
---@return integer exit_code
function Client.main(options)
  local connection <close> = connect(options)
  local self = setmetatable({ connection = connection, timeout = options.timeout }, Client)
  local commands = views.commands(function(topic) return self:look(topic) end)
  commands.print = function(...) io.write(terminal.plain_lines(show.joined("\t", ...)), "\n") end
  commands.interrupt = function() return self:interrupt() end
  self.looks = Session.new(commands, "")
  for _, code in ipairs(options.eval) do
    if not self:evaluate(code) then
      return 1
    end
  end
  if options.watch then
    self:watch()
  end
  return (options.watch or #options.eval > 0 or self:converse()) and 0 or 1
end

return Client
