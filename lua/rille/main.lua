local errors = require("rille.errors")
local explain = require("rille.explain")
local start = require("rille.start")
local system = require("rille.host.system")

local USAGE = {
  { "rille", "Opens the REPL" },
  { "rille COMMAND [options]", "Runs a command; add --help for its options" },
  { "rille run FILE.yaml [options]", "Runs a recipe or a MindSpeed-RL config; a flag beats it" },
  { "rille FILE.lua [arguments]", "Runs a script" },
  { "rille -e CODE", "Runs one line, and prints what it returns" },
  { "rille --debug ...", "Opens the REPL where an error is raised" },
  { "rille --version", "Prints the version" },
}

local function print_help()
  local entry = require("rille.options.help").entry
  print("rille post-trains language models with reinforcement learning.\n\nUsage:")
  for _, form in ipairs(USAGE) do
    print(entry(form[1], form[2]))
  end
  print("\nCommands:")
  start.print_commands()
end

local function run_line(code, arguments)
  local chunk, problem = load("return " .. code, "=(command line)", "t")
  if chunk == nil then
    chunk, problem = load(code, "=(command line)", "t")
  end
  arguments[0] = "-e"
  _G.arg = arguments
  local results = table.pack((chunk or errors.fail("%s", problem))(table.unpack(arguments)))
  if results.n > 0 then
    print(table.unpack(results, 1, results.n))
  end
end

--- Takes `--debug` from before the command. After it, the command or script sees the flag too.
local function read_debug_flag(arguments)
  for i, word in ipairs(arguments) do
    if word == "--debug" and (arguments[i + 1] or ""):lower() ~= "false" then
      require("rille.repl.debugger").open_at_errors()
      return i == 1 and table.remove(arguments, 1)
    end
  end
end

local function handle(problem)
  local failure = explain.handler(problem)
  errors.observe(failure)
  return failure
end

local function dispatch(arguments)
  read_debug_flag(arguments)
  local first, second = arguments[1], arguments[2]
  local function from(place)
    return table.move(arguments, place, #arguments, 1, { command_line = arguments })
  end
  if first == nil then
    require("rille.repl").main()
  elseif first == "help" and second then
    table.insert(arguments, "--help")
    start.pipeline(second, from(3))
  elseif first == "--help" or first == "-h" or first == "help"
    or first == "run" and (second == "--help" or second == "-h") then
    print_help()
  elseif first == "--version" then
    print("rille " .. rille.version)
  elseif first == "-e" then
    run_line(second or errors.usage("-e needs Lua code after it"), from(3))
  elseif first ~= "run" then
    start.pipeline(first, from(2))
  elseif second == nil or second:find("^%-") then
    errors.usage("rille run needs a recipe first: rille run FILE.yaml [options]")
  else
    start.recipe(second, from(3))
  end
end

--- Puts a lack of memory first, since the file or module that was being read is not at fault.
local function wording_of(message)
  local is_unsaid = errors.lacks_memory(message) and not message:find("out of memory[%w ]*$")
  return is_unsaid and ("out of memory (%s)"):format(message:gsub("\n\t", " ")) or message
end

local function report(failure)
  if failure.message ~= "" then
    local terminal = require("rille.terminal")
    local traceback = os.getenv("RILLE_TRACEBACK") == "1" and failure.traceback or ""
    terminal.status("")
    terminal.note("rille: " .. wording_of(failure.message) .. traceback)
  end
end

--- Runs the command line.
---@param arguments string[]
---@return integer exit_code
return function(arguments)
  system.prepare_output()
  _G.rille = require("rille")
  local _, failure = xpcall(dispatch, handle, arguments)
  local run = package.loaded["rille.hooks"] and rille.current_run()
  if run then
    local _, close_failure = xpcall(run.close, explain.handler, run, failure)
    failure = failure or close_failure
  end
  if failure and not errors.is_failure(failure) then -- memory ran out, which calls no handler
    failure = errors.new(1, tostring(failure))
  end
  local is_stranded = false
  if package.loaded["rille.run.ranks"] then
    failure, is_stranded = require("rille.run.ranks").part(failure)
  end
  local is_unexplained = failure == nil or failure.message == "" and not failure.is_interruption
  if not system.flush_output() and is_unexplained then
    failure = select(2, pcall(require("rille.terminal").check_output))
  end
  if failure then
    report(failure)
  end
  if is_stranded then -- closing the state would wait for collectives that cannot end
    os.exit(1)
  end
  return failure and failure.exit_code or 0
end
