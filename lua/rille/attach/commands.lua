local Session = require("rille.repl.session")
local cleanup = require("rille.cleanup")
local errors = require("rille.errors")
local fs = require("rille.fs")
local interrupt = require("rille.host.interrupt")
local listing = require("rille.options.listing")
local protocol = require("rille.attach.protocol")
local random = require("rille.random")
local views = require("rille.attach.views")

local OVERVIEW = [[
Type Lua, to be run in the job when its step ends. `run` is the run.
  status, metrics, samples(n)   the latest; these answer at once
  enable(name_or_file, options) switches a feature on; disable(name) switches it off
  reload(name)                  reads a feature's file again; reload("reward") the reward's
  set(option, value)            changes a live option: set("lr", 1e-6)
  pause, step(n), resume        holds the job, lets it take steps, lets it go
  save, stop                    saves a checkpoint; ends the run with one
  interrupt                     makes a step that is stuck raise, which undoes a change to blame
  generate(prompt, options)     samples from the present weights
  on(rank, code)                runs code, given as text, on one rank
  features, hooks(part)         what is on; each hook's patches, calls and time
  help(x)                       describes a function, module, object or hook
  exit                          leaves, as Ctrl-D does]]

local function add_changes(commands, server)
  local run = server.run
  --- A change is the job's own doing: it sees the job's streams, and its checkpoint stores them.
  local function change(action, name, ...)
    server:refuse_if_over()
    local _ <close> = server.shield:set(nil)
    local folder = server.task.folder
    if action ~= run.set and type(name) == "string" and name:find("^[^/].*%.lua$")
      and folder ~= fs.absolute(".") and fs.exists(folder .. "/" .. name) then
      name = folder .. "/" .. name
    end
    return action(run, name, ...)
  end

  --- Switches a feature on, from the next step. If that step raises, the change is undone.
  ---@param name string A feature, or its file.
  ---@param options? table<string, any> Values for its options.
  function commands.enable(name, options)
    change(run.enable, name, options)
  end

  --- Switches a feature off. Its state is kept.
  ---@param name string
  function commands.disable(name)
    change(run.disable, name)
  end

  --- Reads the file of a feature or of the reward again. If it does not load, nothing changes.
  ---@param name string A feature, "reward", or the file of either.
  function commands.reload(name)
    change(run.reload, name)
  end

  --- Changes a feature's option, or one that is declared live.
  ---@param option string
  ---@param value any Nil gives the default.
  function commands.set(option, value)
    change(run.set, option, value)
  end

  --- Saves a checkpoint.
  ---@return string path
  function commands.save()
    local path
    interrupt.guard(function() path = change(run.save) end, protocol.NO_TICKET)
    return path
  end
end

local function add_pace(commands, server)
  local run = server.run

  --- Holds the job between steps until `resume()`. If this client vanishes, the job goes on.
  function commands.pause()
    server:refuse_if_over()
    server:set_pause(server.pause or { client = server.task.client })
    return "paused after step " .. run.step
  end

  --- Lets a paused job go on.
  function commands.resume()
    local was_paused = server.pause ~= nil
    server:set_pause(nil)
    return was_paused and "going on after step " .. run.step or "the job is not paused"
  end

  --- Waits for the job to take some steps. A paused job then stays paused.
  ---@param count? integer 1 by default.
  ---@return integer step The last one done.
  function commands.step(count)
    count = count or 1
    if math.type(count) ~= "integer" or count < 1 then
      errors.usage("step takes a whole number from 1, not %s", count)
    end
    server:wait_for_step(run.step + math.min(count, 1 << 40))
    return run.step
  end

  --- Typed by itself, makes the step under way raise. A live change that is to blame is undone and
  --- the step repeated; otherwise the run ends, as at any error.
  function commands.interrupt()
    errors.fail("no step is under way; type interrupt by itself")
  end

  --- Ends the run, with a checkpoint that `--resume` continues from.
  function commands.stop()
    run:stop()
    server.pause = nil
    return "stopping after step " .. run.step
  end
end

local function add_looks(commands, run)
  --- Every feature: on, or off and why.
  function commands.features()
    return listing.features(run.command.plan)
  end

  --- The hooks, with their patches, calls and time.
  ---@param part? string Only those whose names hold this.
  function commands.hooks(part)
    return listing.hooks(part)
  end

  --- Samples from the policy as it is now, with the run's chat template and sampling options.
  ---@param prompt string|table[] Text or messages.
  ---@param options? rille.GenerateOptions
  ---@return string|string[] text With a `group_size` above 1, a list.
  function commands.generate(prompt, options)
    local policy = run.models.policy
    if policy == nil then
      errors.fail("this run has no run.models.policy")
    elseif type(prompt) ~= "string" and type(prompt) ~= "table" then
      errors.usage('generate needs a prompt: generate("What is 2 + 3?")')
    elseif options ~= nil and type(options) ~= "table" then
      errors.usage("generate takes its options as a table, such as { temperature = 0 }")
    end
    ---@cast policy rille.Model
    local settings, texts = require("rille.engine.options").from(run.options), {}
    settings.group_size, settings.seed = 1, random.default:bits()
    for name, value in pairs(options or {}) do
      settings[name] = value
    end
    settings.min_new_tokens = (options or {}).min_new_tokens
      or settings.min_new_tokens and math.min(settings.min_new_tokens, settings.max_new_tokens)
    -- A feature that patches the engine may count what it sees.
    local states = run.state.tracked:snapshot()
    local _ <close> = cleanup(function() run.state.tracked:load_states(states, run.options) end)
    local groups = policy:generate({ run.encode and run.encode(prompt) or prompt }, settings)
    for i, sample in ipairs(groups[1].samples) do
      texts[i] = sample.text
    end
    return #texts == 1 and texts[1] or texts
  end
end

local function add_ranks(commands, server)
  local run = server.run

  --- Runs code on one rank, where `run` is that rank's run. Its locals last between calls.
  ---@param rank integer From 0.
  ---@param code string
  function commands.on(rank, code)
    if math.type(rank) ~= "integer" or rank < 0 or rank >= run.comm.size then
      errors.usage("on takes a rank from 0 to %d, not %s", run.comm.size - 1, rank)
    elseif type(code) ~= "string" then
      errors.usage('on takes its code as text: on(%d, "run.step")', rank)
    end
    local ok, text, output = run.crew:evaluate(rank, code, server.task.limit)
    output = output .. (ok and text or "")
    if output ~= "" then
      server.task.write(output)
    end
    if not ok then
      errors.fail("rank %d: %s", rank, text)
    end
  end
end

--- A new client's session, with the commands that look at and change the job.
---@param server rille.attach.Server
---@return rille.repl.Session
return function(server)
  ---@type table<string, any>
  local commands = views.commands(function(topic)
    server:publish_status()
    return server.link.published[topic] or "", "between steps"
  end)
  add_changes(commands, server)
  add_pace(commands, server)
  add_looks(commands, server.run)
  add_ranks(commands, server)
  commands.run = server.run
  return Session.new(commands, OVERVIEW)
end
