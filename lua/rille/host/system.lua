---@meta rille.host.system

--- The process: its clock, terminal, memory and signals.
---@class rille.host.system
local M = {}

--- Seconds on a clock that never goes back.
---@return number
function M.now() end

--- Waits for `seconds`, or until a caught signal comes.
---@param seconds number
function M.sleep(seconds) end

--- Tells whether a stream is a terminal: 0 is standard input, 1 output and 2 error.
---@param descriptor integer
---@return boolean
function M.is_terminal(descriptor) end

--- The columns of standard error's terminal, or 100 without one.
---@return integer
function M.terminal_width() end

--- This process's id.
---@return integer
function M.pid() end

--- The most memory that this process has had resident, in bytes.
---@return integer
function M.peak_memory() end

--- Makes SIGINT, SIGTERM, SIGUSR1, SIGPIPE and SIGHUP set `pending_signal`, or end the process
--- again. Either way it forgets a pending signal. A second SIGINT always ends the process, and
--- under nohup SIGHUP stays ignored.
---@param catch boolean
function M.catch_signals(catch) end

--- Catches SIGPIPE alone, so that a write to a closed pipe only fails.
function M.outlive_closed_pipes() end

--- The last signal that was caught, if any.
---@return "SIGINT"|"SIGTERM"|"SIGUSR1"|"SIGPIPE"|"SIGHUP"|nil name
function M.pending_signal() end

--- Makes a closed pipe end the process with a message and a file size limit fail the write,
--- whatever the parent chose. A standard stream that is closed keeps its number: there is no input,
--- results fail to be written, and messages are dropped.
function M.prepare_output() end

--- Flushes standard output, and tells whether every write to it so far succeeded.
---@return boolean
function M.flush_output() end

return M
