--- The grader for a program that reads a JSON line for each sample, and writes one for each.
local cleanup = require("rille.cleanup")
local errors = require("rille.errors")
local json = require("rille.json")
local outside = require("rille.rewards.outside")
local poll = require("rille.poll")
local process = require("rille.process")
local system = require("rille.host.system")
local terminal = require("rille.terminal")

local LONGEST_LINE, KEPT_MESSAGES, NOT_FOUND = 1 << 20, 1500, 127

--- One copy of the program, with its share of the samples.
---@class rille.rewards.Worker
---@field name string
---@field line string
---@field options table<string, any>
---@field jobs rille.rewards.Job[]
---@field answered integer
---@field failures integer Over the next job.
---@field process? rille.Process
---@field output string What it has written of its next line.
---@field messages string The end of its standard error.
---@field heard_at number
local Worker = {}
Worker.__index = Worker

function Worker:start()
  local lines = {}
  for index = self.answered + 1, #self.jobs do
    lines[#lines + 1] = json.encode(self.jobs[index].record) .. "\n"
  end
  -- Unless each line comes as it is written, a fault cannot be laid at the right sample.
  self.process = process.start({ "sh", "-c", self.line },
    { input = table.concat(lines), environment = { PYTHONUNBUFFERED = "1" } })
  self.output, self.messages, self.heard_at = "", "", system.now()
end

function Worker:stop()
  if self.process then
    self.process:close()
    self.process = nil
  end
end

--- Ends the program. It is started again with the same sample, or once it is given up, the next.
function Worker:fail(problem, may_pass)
  self:stop()
  self.failures = self.failures + 1
  if not may_pass or self.failures > self.options.grader_retries then
    local messages = self.messages:match("^.*%S")
    problem = problem .. (self.failures > 1 and (" (tried %d times)"):format(self.failures) or "")
      .. (messages and ", after it wrote:\n" .. terminal.plain_lines(messages) .. "\n" or "")
    self.answered, self.failures = self.answered + 1, 0
    outside.give_up(self.name, self.jobs[self.answered], problem, self.options)
  end
end

--- Takes the whole lines that have come.
---@return string? problem
function Worker:take_lines(has_ended)
  self.output = self.output .. self.process:read() .. (has_ended and "\n" or "")
  local rest = 1
  for line, after in self.output:gmatch("([^\n]*)\n?()") do
    if self.output:byte(after - 1) ~= 10 then
      break
    elseif line:find("%S") and self.answered == #self.jobs then
      errors.fail("%s wrote more lines than it was given samples; other output must go to "
        .. "standard error", self.name)
    elseif line:find("%S") then
      local problem = outside.accept(self.jobs[self.answered + 1], line)
      if problem then
        return problem
      end
      self.answered, self.failures, self.heard_at = self.answered + 1, 0, system.now()
    end
    rest = after
  end
  self.output = self.output:sub(rest)
  return #self.output > LONGEST_LINE and "it wrote a line of more than a megabyte" or nil
end

--- Moves on without waiting.
function Worker:advance()
  if not self.process then
    return self.answered < #self.jobs and self:start()
  end
  local has_ended, timeout = self.process:poll(), self.options.grader_timeout
  self.messages = (self.messages .. self.process:read("stderr")):sub(-KEPT_MESSAGES)
  local problem, code = self:take_lines(has_ended), self.process.code
  local is_late = system.now() - self.heard_at > timeout
  if problem then
    self:fail(problem, false)
  elseif self.answered == #self.jobs then
    return (has_ended or is_late) and self:stop()
  elseif has_ended and code == NOT_FOUND then -- no sample is at fault, so none may be skipped
    errors.fail("%s cannot be started: %s", self.name, terminal.plain(self.messages:gsub("\n", "")))
  elseif has_ended then
    self:fail(("it exited with status %d before it answered"):format(code), true)
  elseif is_late then
    self:fail(("it gave no answer in %gs; see --grader-timeout"):format(timeout), true)
  end
end

local function share_out(jobs, line, options)
  local workers = {}
  for index, job in ipairs(jobs) do
    local number = (index - 1) % (options.grader_concurrency or 1) + 1
    workers[number] = workers[number] or setmetatable({ line = line, options = options, jobs = {},
      name = ("the reward command `%s`"):format(line), answered = 0, failures = 0 }, Worker)
    table.insert(workers[number].jobs, job)
  end
  return workers
end

local function work(workers)
  local _ <close> = cleanup(function()
    for _, worker in ipairs(workers) do
      worker:stop()
    end
  end)
  repeat
    poll()
    local running, is_done = {}, true
    for _, worker in ipairs(workers) do
      worker:advance()
      running[#running + 1] = worker.process
      is_done = is_done and not worker.process and worker.answered == #worker.jobs
    end
    process.wait_any(running, 0.02, true)
  until is_done
end

---@param line string For the shell.
---@param options table<string, any>
---@return rille.rewards.Grader
return function(line, options)
  return { score = function(_, groups)
    work(share_out(outside.jobs(groups, options), line, options))
  end }
end
