local Encoder = require("rille.inputs.encoder")
local lu = require("luaunit")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

local MODEL = rille.load(training.folder(), { frozen = true })

local function chat(...)
  local messages = {}
  for i, content in ipairs({ ... }) do
    messages[i] = { role = i % 2 == 1 and "user" or "assistant", content = content }
  end
  return messages
end

-- A sample's text, with what is learnt in brackets.
local function shown(sample)
  local text = MODEL.tokenizer:decode(sample.prompt_ids)
  for i, id in ipairs(sample.ids) do
    local format = sample.mask and sample.mask[i] == 0 and "%s" or "[%s]"
    text = text .. format:format(MODEL.tokenizer:decode({ id }))
  end
  return (text:gsub("%]%[", ""):gsub("<|im_start|>", "<"):gsub("<|im_end|>", ">"))
end

local function encode(method, given, options)
  local encoder, texts = Encoder.new(MODEL, options or {}), {}
  local samples, why_not = encoder[method](encoder, given, "rows:1")
  for i, sample in ipairs(samples or {}) do
    texts[i] = shown(sample)
  end
  return why_not or texts
end

function T.test_only_the_assistants_turns_are_learnt_in_one_chain()
  lu.assertEquals(encode("conversation", { messages = chat("a", "b", "c", "d", "e") }),
    { "<user\na>\n<assistant\n[b>\n]<user\nc>\n<assistant\n[d>\n]" })
  lu.assertEquals(encode("conversation", { messages = chat("a", "b", "c", "d"),
    prompt_messages = 3 }, { system_prompt = "s" }),
    { "<system\ns>\n<user\na>\n<assistant\nb>\n<user\nc>\n<assistant\n[d>\n]" })
end

function T.test_pitfall_4_each_turn_is_learnt_in_the_context_that_it_is_sampled_from()
  local options = { chat_template = support.real_data("chat-templates/qwen3.jinja") }
  local first, second = "<think>\nx\n</think>\n\ny", "<think>\nu\n</think>\n\nv"
  lu.assertEquals(encode("conversation", { messages = chat("a", first, "c", second) }, options), {
    "<user\na>\n<assistant\n[" .. first .. ">\n]",
    "<user\na>\n<assistant\ny>\n<user\nc>\n<assistant\n[" .. second .. ">\n]",
  })
end

function T.test_a_text_takes_the_template_or_else_one_eos()
  local given = { prompt = "a", completion = "b" }
  lu.assertEquals(encode("conversation", given), { "<user\na>\n<assistant\n[b>\n]" })
  lu.assertEquals(encode("conversation", given, { chat_template = false }), { "a[b>]" })
  lu.assertEquals(encode("conversation", { text = "a!<|im_end|>" }), { "a[!>]" })
  lu.assertEquals(encode("pair", { prompt = "a", chosen = "b", rejected = "c",
    is_transcript = true }), { "a[b>]", "a[c>]" })
  support.raises("rows:1: a list of messages needs a chat template", encode, "conversation",
    { messages = chat("a", "b") }, { chat_template = false })
end

function T.test_labels_become_a_mask()
  local ids = MODEL.tokenizer:encode("1 2 3")
  local tokens = { ids = ids, labels = { -100, -100, ids[3], -100, ids[5] } }
  lu.assertEquals(encode("conversation", tokens), { "1 [2] [3]" })
  lu.assertEquals(encode("pair", { is_tokenized = true, chosen = tokens,
    rejected = { ids = ids, labels = ids } }), { "1 [2] [3]", "1[ 2 3]" })
end

function T.test_a_tool_call_is_learnt_only_if_the_template_writes_it()
  local messages = chat("a", "", "7", "b")
  messages[2].tool_calls = { { ["function"] = { name = "add", arguments = { x = 1 } } } }
  messages[3].role = "tool"
  lu.assertStrContains(encode("conversation", { messages = messages }), "does not write their tool")
  local options = { chat_template = support.real_data("chat-templates/qwen2.5-instruct.jinja") }
  lu.assertStrContains(encode("conversation", { messages = messages }, options)[1],
    '[<tool_call>\n{"name": "add", "arguments": {"x": 1}}\n</tool_call>>\n]<user\n'
    .. "<tool_response>\n7\n</tool_response>>\n<assistant\n[b>\n]")
end

return T
