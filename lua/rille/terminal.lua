local errors = require("rille.errors")
local system = require("rille.host.system")

--- Messages and progress for people, on standard error. A terminal gets one status line that is
--- redrawn; a pipe or file gets plain lines.
---@class rille.terminal
---@field listener? fun(text: string) Hears every note too, for attached clients.
---@field is_silent? boolean On ranks other than 0, which would all say the same.
---@field warnings? string[] If there is this list, each warning is added, for other ranks to hear.
local M = {}

local REDRAW_SECONDS, PLAIN_LINE_SECONDS, BAR_WIDTH = 0.1, 10, 20
local ESCAPES = { ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t" }

--- Whether standard error is a terminal that can redraw a line.
M.is_live = system.is_terminal(2) and os.getenv("TERM") ~= "dumb"

local status_line = ""

local function escape_bytes(bytes)
  return ESCAPES[bytes] or ("\\x%02x"):rep(#bytes):format(bytes:byte(1, -1))
end

--- Escapes invalid UTF-8, and the C1 and bidirectional controls, on which terminals also act.
local function escape_wide_controls(text)
  local parts, start = {}, 1
  local _, bad = utf8.len(text)
  while bad do
    parts[#parts + 1] = text:sub(start, bad - 1) .. escape_bytes(text:sub(bad, bad))
    start = bad + 1
    _, bad = utf8.len(text, start)
  end
  parts[#parts + 1] = text:sub(start)
  return (table.concat(parts):gsub("\xc2[\x80-\x9f]", escape_bytes)
    :gsub("\xe2\x80[\xaa-\xae]", escape_bytes):gsub("\xe2\x81[\xa6-\xa9]", escape_bytes))
end

--- Makes control characters visible, line ends too, so that any text prints as one harmless line.
---@param text string
---@return string
function M.plain(text)
  return escape_wide_controls((text:gsub("%c", escape_bytes)))
end

--- As `plain`, but keeps line ends and tabs.
---@param text string
---@return string
function M.plain_lines(text)
  return escape_wide_controls((text:gsub("[\0-\8\11-\31\127]", escape_bytes)))
end

--- Cuts valid UTF-8 to at most `width` characters.
---@param text string
---@param width integer
---@return string
function M.shorten(text, width)
  if (utf8.len(text) or 0) <= width then
    return text
  end
  return text:sub(1, utf8.offset(text, math.max(width - 2, 1)) - 1) .. "..."
end

--- Writes seconds as people do: `0.42s`, `42s`, `3m05s`, `2h10m`.
---@param seconds number
---@return string
function M.duration(seconds)
  local whole = math.floor(math.min(seconds, 1e15) + 0.5)
  if seconds < 10 then
    return ("%.2fs"):format(seconds)
  elseif whole < 60 then
    return whole .. "s"
  elseif whole < 3600 then
    return ("%dm%02ds"):format(whole // 60, whole % 60)
  end
  return ("%dh%02dm"):format(whole // 3600, whole % 3600 // 60)
end

--- Shows `text` on the terminal's last line, below the notes, until the next call; "" clears it.
--- Does nothing without a terminal.
---@param text string
function M.status(text)
  if M.is_live and (text ~= "" or status_line ~= "") then
    status_line = M.shorten(M.plain(text), system.terminal_width() - 1)
    io.stderr:write("\r\27[K" .. status_line)
  end
end

--- Prints a message. Control characters other than line ends are made visible.
---@param text string
function M.note(text)
  if M.is_silent then
    return
  end
  io.stderr:write((status_line ~= "" and "\r\27[K" or "") .. M.plain_lines(text) .. "\n"
    .. status_line)
  if M.listener then
    M.listener(text)
  end
end

--- Raises if anything that was written to standard output has not arrived.
function M.check_output()
  if not system.flush_output() then
    errors.fail("cannot write to standard output; is the disk full, or is it closed?")
  end
end

--- Prints one of many results on standard output. Raises if it is lost, so that no more are made.
---@param line string
function M.result(line)
  M.status("")
  print(line)
  M.check_output()
end

--- Prints a warning.
---@param text string
function M.warn(text)
  if M.warnings then
    table.insert(M.warnings, text)
  end
  M.note("warning: " .. text)
end

--- A bar that is `share` full.
---@param share number From 0 to 1.
---@return string
function M.bar(share)
  local filled = math.floor(math.max(0, math.min(share, 1)) * BAR_WIDTH)
  return "[" .. ("#"):rep(filled) .. ("-"):rep(BAR_WIDTH - filled) .. "]"
end

---@class rille.Progress
---@field private label string
---@field private total number?
---@field private unit string?
---@field private first? { time: number, done: number } The first update, which sets the pace.
---@field private shown_at number
local Progress = {}
Progress.__index = Progress

---@private
function Progress:describe(done, now)
  local scale, unit, format = 1, self.unit, "%.0f"
  if unit == "bytes" then
    scale, unit, format = 1e6, "MB", "%.1f"
  end
  local total = self.total and self.total > 0 and self.total
  local words = { self.label }
  words[#words + 1] = M.is_live and total and M.bar(done / total) or nil
  words[#words + 1] = format:format(done / scale)
    .. (total and "/" .. format:format(total / scale) or "") .. (unit and " " .. unit or "")
  local gained = done - self.first.done
  if total and gained > 0 and done < total then
    words[#words + 1] = M.duration((total - done) * (now - self.first.time) / gained) .. " left"
  end
  return table.concat(words, "  ")
end

--- Reports that `done` units are finished. Cheap enough to call in a loop.
---@param done number
---@param detail? string Shown after the count.
function Progress:update(done, detail)
  local now = system.now()
  self.first = self.first or { time = now, done = done }
  if now - self.shown_at >= (M.is_live and REDRAW_SECONDS or PLAIN_LINE_SECONDS) then
    self.shown_at = now
    local show = M.is_live and M.status or M.note
    show(self:describe(done, now) .. (detail and "  " .. M.plain(detail) or ""))
  end
end

--- Takes the progress off the terminal.
function Progress:finish()
  M.status("")
end

Progress.__close = Progress.finish

--- Starts to show a task's progress. The result can be a `<close>` variable.
---@param task { label: string, total: number?, unit: string? } The unit "bytes" is shown as MB.
---@return rille.Progress
function M.progress(task)
  local progress = { label = task.label, total = task.total, unit = task.unit }
  progress.shown_at = system.now()
  return setmetatable(progress, Progress)
end

return M
