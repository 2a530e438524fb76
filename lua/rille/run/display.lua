local system = require("rille.host.system")
local terminal = require("rille.terminal")

--- Shows a run's progress: a line a step, a sample now and then, and on a terminal a status line.
---@class rille.Display
---@field listener? fun(activity: string) Hears what the run is doing, for attached clients.
---@field private run rille.Run
---@field private pace number? Seconds a step, smoothed.
---@field private lines integer
---@field private line_at number
---@field private sample_at number
local Display = {}
Display.__index = Display

-- Steps faster than LINE_SECONDS share a line, after the first few.
local FIRST_LINES, LINE_SECONDS, SAMPLE_SECONDS = 20, 1, 20

local COLUMNS = {
  { "reward", "reward %.3f" },
  { "loss", "loss %.4f" },
  { "accuracy", "accuracy %.3f" },
  { "completion_length", "length %.1f" },
  { "tokens_per_second", "%.0f tokens/s" },
}

--- A display that has shown nothing yet.
---@param run rille.Run
---@return rille.Display
function Display.new(run)
  return setmetatable({ run = run, lines = 0, line_at = 0, sample_at = -math.huge }, Display)
end

---@private
function Display:time_left(steps_done)
  local steps_left = self.run.options.steps - steps_done
  if self.pace and steps_left > 0 then
    return terminal.duration(self.pace * steps_left) .. " left"
  end
end

--- Says on a terminal's status line what the run is doing.
---@param activity string
---@param steps_done integer
function Display:show_activity(activity, steps_done)
  if self.listener then
    self.listener(activity)
  end
  if terminal.is_live then
    local steps = self.run.options.steps
    terminal.status(("%s %d/%d  %s  %s"):format(terminal.bar(steps_done / math.max(steps, 1)),
      steps_done, steps, activity, self:time_left(steps_done) or ""))
  end
end

--- Shows a finished step.
---@param metrics table<string, any>
---@param samples table[]
function Display:show_step(metrics, samples)
  local step, steps, now = self.run.step, self.run.options.steps, system.now()
  local seconds = tonumber(metrics.step_seconds) or 0
  self.pace = self.pace and 0.7 * self.pace + 0.3 * seconds or seconds
  if self.lines >= FIRST_LINES and now - self.line_at < LINE_SECONDS and step < steps then
    return
  end
  self.lines, self.line_at = self.lines + 1, now
  local words = { ("step %" .. #tostring(steps) .. "d/%d"):format(step, steps) }
  for _, column in ipairs(COLUMNS) do
    local value = metrics[column[1]]
    words[#words + 1] = type(value) == "number" and column[2]:format(value) or nil
  end
  words[#words + 1] = terminal.duration(seconds)
  words[#words + 1] = self:time_left(step)
  terminal.note(table.concat(words, "  "))
  local sample = samples[1]
  if sample and type(sample.text) == "string" and now - self.sample_at >= SAMPLE_SECONDS then
    self.sample_at = now
    local score = type(sample.reward) == "number" and (" (reward %g)"):format(sample.reward) or ""
    terminal.note(terminal.shorten(("  sample%s: %s"):format(score, terminal.plain(sample.text)),
      2 * system.terminal_width() - 1))
  end
end

return Display
