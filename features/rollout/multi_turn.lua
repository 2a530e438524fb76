-- Lets tools and an environment answer the model, which then goes on. What they add is context: it
-- has mask 0. Only prompts that come from a row take part, so a judge's do not.

local function known_as(mindspeed, verl, trl)
  return { mindspeed = "rl_config." .. mindspeed, trl = trl,
    verl = verl and "actor_rollout_ref.rollout.multi_turn." .. verl }
end

local OPTIONS = {
  tools = { type = "list", metavar = "SOURCE",
    help = "A Lua file, a YAML tool file, code_interpreter, code_interpreter:URL, search:CORPUS or "
      .. "search:URL",
    known_as = known_as("tool_config_path", "tool_config_path") },
  env = { metavar = "FILE",
    help = "A Lua file with reset and step; each sample gets its own. --reward is then env" },
  max_tool_rounds = { type = "integer", default = 8, min = 0,
    help = "How often tools or the environment answer one sample",
    known_as = known_as("max_tool_calls", "max_user_turns", "max_tool_calling_iterations") },
  max_parallel_calls = { type = "integer", default = 4, min = 1,
    help = "Runs only the first N calls of a reply",
    known_as = known_as("max_parallel_calls", "max_parallel_calls") },
  max_total_tokens = { type = "integer", min = 1,
    help = "Ends a sample at this length, counting what was added; --max-new-tokens does not",
    known_as = known_as("max_total_response_length") },
  max_result_chars = { type = "integer", default = 4096, min = 1,
    help = "Cuts a tool's result to this many characters",
    known_as = known_as("max_tool_response_length", "max_tool_response_length") },
  result_truncation = { default = "middle", choices = { "left", "right", "middle" },
    help = "Keeps the left end of a long result, the right end, or both without the middle",
    known_as = known_as("tool_response_truncate_side", "tool_response_truncate_side") },
  on_tool_error = { default = "end", choices = { "end", "reply", "fail" },
    help = "A call that fails ends its sample, is answered with the error, or fails the command" },
  tool_concurrency = { type = "integer", min = 1,
    help = "Calls of a built-in tool at once; by default 4 in the sandbox, 64 over HTTP" },
  code_seconds = { type = "integer", min = 1, help = "Limits a program's time; 10 by default" },
  code_memory_mb = { type = "integer", min = 32,
    help = "Limits the memory of each of its processes; 1024 by default" },
  code_processes = { type = "integer", min = 1,
    help = "Limits its processes and threads in the sandbox; 8 by default" },
  search_hits = { type = "integer", min = 1, help = "Documents for each query; 3 by default" },
}

--- A config names its tools from MindSpeed-RL's root, in whose configs/ it lies itself.
---@param t rille.mindspeed.Translation
local function find_tools(t)
  local path, entry = t:get("rl_config.tool_config_path", "string")
  local inner = path and not rille.fs.exists(path) and path:match("^%.?/?configs/(.*)")
  local beside = inner and (t.config.path:match("^.*/") or "") .. inner
  if beside and rille.fs.exists(beside) then
    t:set("tools", beside, entry)
  end
end

---@param t rille.mindspeed.Translation
local function from_mindspeed(t)
  local has_turns, switch = t:get("rl_config.multi_turn_enable", "boolean")
  if not has_turns then
    return t:drop("rl_config", "tool_parser_format", "its feature is switched off")
  elseif not (t:entry("rl_config.tool_config_path") or t.flagged.tools or t.flagged.env) then
    rille.errors.usage("%s needs tool_config_path, or --tools", switch.where)
  end
  find_tools(t)
  local format, entry = t:get("rl_config.tool_parser_format", "string")
  if format and format ~= "hermes" then
    rille.errors.usage("%s must be hermes, not %s", entry.where, format)
  end
  t:accept(entry, "is the format of calls")
  for _, key in ipairs({ "max_parallel_calls", "max_total_response_length",
    "max_tool_response_length" }) do
    if t:get("rl_config." .. key, "integer") == 0 then
      t:drop("rl_config", key, "0 leaves it unset")
    end
  end
end

return rille.feature({
  name = "multi-turn",
  summary = "Lets tools and an environment answer the model; --tools or --env switches it on",
  known_as = known_as("multi_turn_enable", "enable"),
  live = false,
  translate = { mindspeed = from_mindspeed },
  options = OPTIONS,
  is_needed = function(config)
    return #config.tools > 0 or config.env ~= nil, "neither --tools nor --env is given"
  end,
  pre_validate = function(config)
    local grades = config.pass_reward ~= nil
    if config.env and grades and config.reward == nil then
      config.reward = "env"
    end
  end,
  validate = function(config)
    for _, source in ipairs(config.tools) do
      if source:find("%a+://[^/]*@") then
        require("rille.terminal").warn("the password in --tools is stored with the run, and shown "
          .. "in its report; put that address in a YAML tool file")
      end
    end
    return not config.max_new_tokens and "it serves only commands that sample" or nil
  end,
  patch = function(hooks, config)
    local dialogues = require("rille.tools.dialogues").new(config)
    local LEAN = { keeps_tensors = false }

    hooks:wrap("engine.prompt", function(inner, source)
      return inner(source.row and dialogues:open(source) or source)
    end, LEAN)

    hooks:wrap("engine.begin", function(inner, group, model)
      if group.row then
        dialogues:begin(group, model)
      end
      return inner(group, model)
    end, LEAN)

    hooks:wrap("engine.turn", function(inner, sample, turn)
      return turn.group.dialogue and dialogues:answer(sample, turn) or inner(sample, turn)
    end, LEAN)

    hooks:wrap("engine.finish", function(inner, sample, group, model)
      if group.dialogue then
        dialogues:finish(sample, group, model)
      end
      return inner(sample, group, model)
    end, LEAN)
  end,
})
