local MockService = require("tests.support.mock_service")
local dialogues = require("tests.support.dialogues")
local fs = require("rille.fs")
local json = require("rille.json")
local lu = require("luaunit")
local sources = require("rille.tools.sources")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

local function generate(service, scripts, ...)
  local result = service:rille({ "generate", dialogues.scripted(scripts, ...) })
  lu.assertEquals(result.code, 0, result.stderr)
  return dialogues.lines(result.stdout), result.stderr
end

local function code(text)
  return dialogues.call("code_interpreter", { code = text })
end

local function finished(stdout)
  return { json = { run_result = { status = "Finished", stdout = stdout, stderr = "!" } } }
end

function T.test_mindspeeds_tool_file_is_read_as_it_is()
  local text = fs.read(support.real_data("mindspeed-rl-configs/tools/retool_config.yaml"))
  local service <close> = MockService.new(function() return finished("42") end)
  local moved, count = text:gsub("http://localhost:8080", service.url)
  lu.assertEquals(count, 1)
  local samples = generate(service, { { code("```python\nx = 6\nx * 7\n```"), "." } },
    "--tools", support.temp_file(".yaml", moved))
  lu.assertEquals(dialogues.results(samples[1]), { "42!" })
  lu.assertEquals({ service.requests[1].path, service.requests[1].json }, { "/run_code", {
    code = "x = 6\nprint(x * 7)", language = "python", stdin = json.null, compile_timeout = 30,
    run_timeout = 30, memory_limit_MB = 1024, files = {}, fetch_files = {} } })
  lu.assertTrue(json.is_object(service.requests[1].json.files))
end

function T.test_the_code_service_is_tried_again_only_after_504()
  local counts = {}
  local service <close> = MockService.new(function(request)
    local program = request.json.code
    counts[program] = (counts[program] or 0) + 1
    return program == "print(1)" and (counts[program] == 1 and { status = 504 } or finished("1"))
      or program == "print(2)" and { status = 500 }
      or { json = { run_result = { status = "TimeLimitExceeded", stdout = "3" } } }
  end)
  local samples, stderr = generate(service, { { code("print(1)") }, { code("2") },
    { code("if 3:\n  print(3)\n") } }, "--tools", "code_interpreter:" .. service.url)
  lu.assertEquals(counts, { ["print(1)"] = 2, ["print(2)"] = 1, ["if 3:\n  print(3)\n"] = 1 })
  lu.assertEquals({ dialogues.results(samples[1]), dialogues.results(samples[3]) },
    { { "1!" }, { "no stdout here" } })
  lu.assertStrContains(samples[2].tool_error, "status 500")
  lu.assertStrContains(stderr, "status 500")
end

function T.test_other_samples_go_on_while_a_service_holds_its_reply()
  local has_seen_last = false
  local service <close> = MockService.new(function(request)
    has_seen_last = has_seen_last or request.json.code == "print(3)"
    return request.json.code ~= "print(0)" and finished("")
      or function() return has_seen_last and finished("at last") or nil end
  end)
  local samples = generate(service, { { code("0") }, { code("1"), code("2"), code("3") } },
    "--tools", "code_interpreter:" .. service.url)
  lu.assertEquals(dialogues.results(samples[1]), { "at last!" })
end

local SEARCH = [[
tools:
  - class_name: mindspeed_rl.tools.search_tool.SearchTool
    config: { retrieval_service_url: "%s/retrieve", topk: 2, timeout: 20, type: native }
]]

function T.test_the_search_protocol()
  local function hit(contents)
    return { document = { contents = contents }, score = 1 }
  end
  local service <close> = MockService.new(function(request)
    return request.number > 1 and { json = { result = { { hit("A\none\ntwo"), hit("B\nthree") },
      { hit("C\nfour") } } } }
  end)
  local file = support.temp_file(".YML", "\u{FEFF}" .. SEARCH:format(service.url):gsub("\n", "\r\n")
    :gsub("topk: 2", 'topk: "2", rate_limit: null, enable_global_rate_limit: No'))
  local samples = generate(service, { { dialogues.call("search", { query_list = { "x", "y" } }) } },
    "--tools", file)
  lu.assertEquals(service.requests[2].json,
    { queries = { "x", "y" }, topk = 2, return_scores = true })
  lu.assertEquals(dialogues.results(samples[1]), { '{"result": "Doc 1 (Title: A)\\none\\ntwo\\n\\n'
    .. 'Doc 2 (Title: B)\\nthree\\n---\\nDoc 1 (Title: C)\\nfour"}' })
end

function T.test_a_password_in_an_address_is_warned_of()
  local service <close> = MockService.new(error)
  local url = service.url:gsub("//", "//me:hunter2@")
  local result = service:rille(training.arguments(support.temp_path(), "--tools", "search:" .. url))
  lu.assertStrContains(result.stderr, "the password in --tools is stored with the run")
  lu.assertNotStrContains(result.stderr, "hunter2")
end

function T.test_mistakes_in_a_tool_file_are_named()
  local service <close> = MockService.new(error)
  local function refuse(message, old, new)
    local file = support.temp_file(".yaml", (SEARCH:format(service.url):gsub(old, new)))
    support.raises(message, sources, { tools = { file } })
  end
  refuse("unknown field top_k; did you mean topk", "topk", "top_k")
  refuse('topk must be a number, not "many"', "topk: 2", "topk: many")
  refuse("type must be one of native", "native", "mcp")
  refuse("SearchTool) has neither", "retrieval_service_url", "url")
  refuse("needs tools:", "tools:", "tool:")
end

return T
