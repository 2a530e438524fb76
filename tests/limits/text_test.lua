-- Tokenizers, templates and answers that are made to take time or memory.
local fs = require("rille.fs")
local json = require("rille.json")
local limits = require("tests.support.limits")
local lu = require("luaunit")
local text = require("tests.support.text")
local T = {}

local ENCODE = [[local folder, unit, count = ...
  return #require("rille.text.tokenizer").load(folder):encode(unit:rep(count))]]
local RENDER = 'require("rille.text.jinja").compile(..., "t.jinja")({})'

local function repeated(step, count)
  local steps = {}
  for i = 1, count do
    steps[i] = step
  end
  return steps
end

local function with_pattern(pattern)
  return text.folder("qwen", function(document)
    document.pre_tokenizer.pretokenizers[1].pattern.Regex = pattern
  end)
end

-- The first two stay within PCRE2's own limit at each position. It does not count the others' work.
function T.test_patterns_that_backtrack()
  for _, pattern in ipairs({ "(?:a|a){18}[^a]|.", ("a?"):rep(18) .. "[^a]|.", "(?=.*+[^a])|.",
    "(?<=a).*+(?<!a)" }) do
    limits.refused("1000 steps allowed for each byte", ENCODE, with_pattern(pattern), "a", 20000)
  end
  limits.refused("{1000 in the split pattern", ENCODE, with_pattern("a{1000}"), "a", 1)
  limits.refused("longer than 4096 bytes", ENCODE, with_pattern(("a"):rep(4097)), "a", 1)
end

function T.test_steps_that_feed_each_other()
  local function replaces(old, new)
    return repeated({ type = "Replace", pattern = { String = old }, content = new }, 30)
  end
  limits.refused("more than 4 times as long", ENCODE, text.folder("qwen", function(document)
    document.normalizer = { type = "Sequence", normalizers = replaces("a", "aaaa") }
  end), "a", 1)
  local folder = text.folder("mistral", function(document)
    document.decoder = { type = "Sequence", decoders = replaces("aaaa", "a") }
  end)
  lu.assertEquals(limits.accepted(
    'print(require("rille.text.tokenizer").load(...):token_id("aa"))', folder), "nil")
end

local function with_token(content)
  return text.folder("qwen", function(document)
    table.insert(document.added_tokens, { id = 905, content = content, rstrip = true })
  end)
end

function T.test_added_tokens()
  limits.refused("longer than 1024 bytes", ENCODE, with_token(("a"):rep(1025)), "a", 1)
  limits.accepted(ENCODE, with_token("  "), " ", 40000) -- each swallows all that follow
  limits.refused("adds more than 1024 tokens", ENCODE, text.folder("qwen", function(document)
    document.post_processor = { type = "TemplateProcessing",
      single = repeated({ SpecialToken = { id = "a" } }, 9000),
      special_tokens = { a = { ids = repeated(0, 9000) } } }
  end), "a", 1)
end

function T.test_huge_files()
  for name, mib in pairs({ ["tokenizer.json"] = 128, ["tokenizer_config.json"] = 16,
    ["chat_template.jinja"] = 1 }) do
    local folder = text.folder("qwen", nil, { [name] = "" })
    fs.truncate(folder .. "/" .. name, (mib << 20) + 1)
    limits.refused(("%s is over the limit of %d bytes"):format(name, mib << 20), ENCODE, folder)
  end
  local files = {}
  for i = 1, 65 do
    files[("additional_chat_templates/%d.jinja"):format(i)] = ""
  end
  limits.refused("than the limit of 64", ENCODE, text.folder("qwen", nil, files))
  limits.refused("nest", ENCODE, text.folder("qwen", nil,
    { ["tokenizer.json"] = fs.read(text.FIXTURES .. "qwen/tokenizer.json")
      :gsub("^{", '{"a": ' .. ("["):rep(900) .. ("]"):rep(900) .. ",") }))
end

function T.test_one_operation_of_a_template()
  for _, expression in ipairs({ "'a' * 10 ** 12", "[1] * 10 ** 12", "'a\nb'|indent(10 ** 12)",
    "('a' * 99999)|replace('', 'b' * 99999)", "range(99999)|join('a' * 99999)",
    "('%s' * 9999) % (('a' * 999999,) * 9999)", "('{0}' * 9999).format('a' * 999999)",
    "(['a' * 99999] * 99999)|tojson" }) do
    limits.refused("steps allowed", RENDER, "{{ " .. expression .. " }}")
  end
  limits.refused("only %s, and %d", RENDER, "{{ '%999999999999s' % 'a' }}")
  limits.refused("format supports only", RENDER, "{{ '{:999999999999}'.format(1) }}")
  limits.refused("beyond 64 bits", RENDER, "{{ 9 ** (9 ** 18) }}")
end

function T.test_keys_that_collide()
  local entries = {}
  for i = 1, 1001 do
    entries[i] = { i * 1023, 0 }
  end
  limits.refused("more than 1000 keys", RENDER, ("{{ dict(%s) }}"):format(json.encode(entries)))
end

function T.test_answers()
  lu.assertEquals(limits.accepted([[local maths = require("rille.rewards.math")
    local function is_right(answer, wanted)
      return maths.matches(maths.final("\\boxed{" .. answer .. "}"), maths.reference(wanted or "1"))
    end
    local sum = ("\\binom{x}{200}+"):rep(60)
    local function nested(depth) return ("("):rep(depth) .. "1" .. (")"):rep(depth) end
    print(is_right(("0"):rep(999) .. "1"), is_right(("0"):rep(1000) .. "1"),
      is_right(nested(59)), is_right(nested(60)), is_right(sum .. "0+1", sum .. "1"))]]),
    "true\tfalse\ttrue\tfalse\tfalse")
end

return T
