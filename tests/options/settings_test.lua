local Schema = require("rille.options.schema")
local lu = require("luaunit")
local settings = require("rille.options.settings")
local support = require("tests.support")
local T = {}

local schema = Schema.new({ {
  { name = "lr", type = "number", default = 0.5, above = 0,
    known_as = { trl = "learning_rate", verl = { "actor.lr", "optim.lr" } } },
  { name = "top_k", type = "integer", min = -1, max = 1e7 },
  { name = "shuffle", default = true },
  { name = "schedule", choices = { "linear", "cosine" } },
  { name = "template", can_be_off = true },
  { name = "limit", type = "duration" },
  { name = "stop", type = "list" },
  { name = "args", type = "map" },
  { name = "file", positional = true },
} })

local function from_flags(...)
  return (settings.resolve(schema, { settings.flags({ ... }) }))
end

local function from_recipe(text, ...)
  local recipe = settings.recipe(support.temp_file(".yaml", "pipeline: any\n" .. text))
  return (settings.resolve(schema, { recipe.layer, settings.flags({ ... }) }))
end

function T.test_every_form_of_flag()
  lu.assertEquals(from_flags("--lr=2", "a", "--top_k", "-1", "--no-shuffle", "--no-template",
    "--stop", "a,b", "--stop=--x", "--args", "think=false", "--args", "n=1=2", "--limit=1.5m"), {
    lr = 2, file = "a", top_k = -1, shuffle = false, template = false, stop = { "a,b", "--x" },
    args = { think = false, n = "1=2" }, limit = 90,
  })
  lu.assertFalse(from_flags("--shuffle", "False").shuffle)
  lu.assertEquals(from_flags("--args", '{"a": "x=y", "b": false}').args, { a = "x=y", b = false })
  lu.assertEquals(from_flags("--limit", "01:30:05").limit, 5405)
  lu.assertEquals(from_flags("--", "--lr").file, "--lr")
end

function T.test_a_flag_beats_the_recipe_which_beats_the_default()
  local values = from_recipe("top_k: 3\nschedule: linear\nstop: [a]", "--top-k", "4", "--stop", "b")
  lu.assertEquals({ values.lr, values.schedule, values.top_k, values.stop },
    { 0.5, "linear", 4, { "b" } })
end

function T.test_exponents_are_numbers()
  for _, text in ipairs({ "1e-6", "1.0e-6", "0.000001", "1E-06" }) do
    lu.assertEquals({ from_recipe("lr: " .. text).lr, from_flags("--lr", text).lr }, { 1e-6, 1e-6 })
  end
  lu.assertEquals(tostring(from_recipe("top_k: 1e6").top_k), "1000000")
  support.raises('.yaml:2: lr must be a number, not "1e-6x"', from_recipe, "lr: 1e-6x")
end

function T.test_a_recipes_scalars_are_read_by_the_options_type()
  local values = from_recipe("file: 007\nstop: [1.50, no]\nshuffle: no\ntemplate: false\ntop-k: ~\n"
    .. "x-base: &base {lr: 3}\n<<: *base\nargs: {a: [1]}")
  lu.assertEquals(values,
    { file = "007", stop = { "1.50", "no" }, shuffle = false, template = false,
    lr = 3, args = { a = { 1 } } })
end

function T.test_wrong_flags_name_the_flag_and_the_cause()
  local faults = {
    { "unknown flag --top-j; did you mean --top-k?", "--top-j", "1" },
    { "did you mean --no-shuffle?", "--no-shufle" },
    { "did you mean --lr?", "-lr", "1" },
    { "--lr needs a value", "--lr", "--shuffle" },
    { "--lr must be above 0, not 0", "--lr", "0" },
    { "--lr must be a number", "--lr", "nan" },
    { "--lr must be a number", "--lr", "0,5" },
    { "--lr cannot be switched off", "--no-lr" },
    { "--top-k must be a whole number", "--top-k", "1.5" },
    { "--top-k must be a whole number", "--top-k", "99999999999999999999" },
    { "must be at most 10000000", "--top-k", "1e8" },
    { 'one of linear, cosine, not "cosin"; did you mean cosine?', "--schedule", "cosin" },
    { "--args must be KEY=VALUE", "--args", "x" },
    { "--args must be KEY=VALUE", "--args", '{"a": x=y}' },
    { "--limit must be a time", "--limit", "1:30" },
    { "UTF-8", "--template", "\xff" },
    { 'unexpected argument "b"', "a", "b" },
  }
  for _, fault in ipairs(faults) do
    support.raises(fault[1], from_flags, table.unpack(fault, 2))
  end
end

function T.test_wrong_recipes_name_the_file_and_line()
  support.raises(".yaml:3: unknown key topk; did you mean top_k?", from_recipe, "\ntopk: 1")
  support.raises(".yaml:3: the key top_k is already on line 2", from_recipe, "top_k: 1\ntop-k: 2")
  support.raises(".yaml:2: lr needs a value", from_recipe, "lr:")
  support.raises(".yaml:2: file must be text", from_recipe, "file: [a]")
  support.raises("`pipeline: NAME`", settings.recipe, support.temp_file(".yaml", "- a"))
end

function T.test_wrong_declarations_are_refused()
  support.raises("unknown field defualt; did you mean default?", Schema.new,
    { { { name = "a", defualt = 1 } } })
  support.raises("--a is declared twice", Schema.new, { { { name = "a" } }, { { name = "a" } } })
  support.raises("defaults names stepz", Schema.new, { { { name = "steps" } } }, { stepz = 1 })
  support.raises("default of the option a must be at least 1", Schema.new,
    { { { name = "a", default = 0, min = 1 } } })
end

function T.test_another_tools_name_is_answered_with_ours()
  support.raises("unknown flag --learning-rate; did you mean --lr?", from_flags, "--learning-rate")
  support.raises("unknown key optim.lr; did you mean lr?", from_recipe, "optim.lr: 1")
end

function T.test_a_choice_may_be_in_another_letter_case()
  lu.assertEquals({ from_recipe("schedule: Cosine").schedule,
    from_flags("--schedule", "LINEAR").schedule }, { "cosine", "linear" })
end

function T.test_a_tilde_begins_a_path_at_home_and_stays_in_other_text()
  local recipe = support.temp_file(".yaml", "pipeline: grpo\nmodel: ~/m\ndata: a/~/b\n"
    .. "system_prompt: ~/x\ntools: [~/t.lua]\n")
  local printed = support.succeed({ "run", recipe, "--out=~/o", "--dry-run" }, { HOME = "/h" })
  local values = require("rille.yaml").read(support.temp_file(".yaml", printed))
  lu.assertEquals({ values.model, values.data, values.system_prompt, values.tools, values.out },
    { "/h/m", "a/~/b", "~/x", { "/h/t.lua" }, "/h/o" })
end

return T
