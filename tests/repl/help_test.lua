local Session = require("rille.repl.session")
local complete = require("rille.repl.complete")
local help = require("rille.repl.help")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

function T.test_a_function_of_the_users()
  local path = support.temp_file(".lua", "\r\n--- Doubles.\r\n---@param x number Any.\r\n"
    .. "---@return number\r\nlocal function double(x) return 2 * x end\r\nreturn double")
  lu.assertEquals(help(dofile(path)),
    ("double(x)\n  Doubles.\n    x number Any.\n    -> number\n(%s:5)"):format(path))
end

function T.test_the_library_and_the_host()
  local tensor = rille.ones({ 2 })
  for value, part in pairs({
    [rille.fs.read] = "read(path, most_bytes)\n  A file's bytes.",
    [require("rille.host.system").now] = "Seconds on a clock",
    [tensor.numel] = "Tensor:numel()\n  The number of elements.",
    [tensor.exp] = "fun(x: rille.Tensor): rille.Tensor",
    [tensor] = "Tensor:sum(axis, keep)",
    [rille.load] = "Makes no request to the hub",
    [rille.random.stream(1)] = "Stream:uniform()",
    [rille.fs] = "rille.fs: Files and folders.",
    [string.rep] = "manual.html#pdf-string.rep",
    ["run.poll"] = "A safe point",
    ["run.pol"] = "did you mean run.poll?",
    [3] = "3 is a number",
  }) do
    lu.assertStrContains(help(value), part)
  end
  lu.assertNotStrContains(help("rille.Run"), "Run:request")
end

function T.test_completion_follows_fields_and_calls_nothing()
  local session = Session.new({}, "")
  session:evaluate("local box = { items = { { size = 1, sign = print } }, t = rille.ones({ 1 }) }")
  for typed, names in pairs({
    ["1 + bo"] = { "box" }, ["box.items[1].si"] = { "sign", "size" },
    ["box.items[1]:si"] = { "sign" }, ["box.t:argm"] = { "argmax", "argmin" },
    ["box.t.sha"] = { "shape" }, ["'a'..box.it"] = { "items" }, ["whi"] = { "while" },
    ["rille.break"] = { "breakpoint" }, ["os.exit().b"] = {}, ["absent.x.y"] = {},
  }) do
    lu.assertEquals(complete.candidates(session, typed), names, typed)
  end
end

return T
