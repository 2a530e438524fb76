local data = require("rille.data")
local json = require("rille.json")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

local function ask(method, text, options)
  local dataset = data.open(support.temp_file(".jsonl", (text:gsub("\n *", " "))), options)
  return dataset[method](dataset, dataset:row(1))
end

local function said(role)
  return function(content)
    return { role = role, content = content }
  end
end
local system, user, assistant = said("system"), said("user"), said("assistant")

function T.test_alpaca()
  local row = '{"instruction": "Add.", "input": "1 2", "output": "3"}'
  lu.assertEquals({ ask("prompt", row), ask("answer", row) }, { "Add.\n1 2", "3" })
  lu.assertEquals(ask("conversation", row), { prompt = "Add.\n1 2", completion = "3" })
  lu.assertEquals(ask("conversation", [=[{"Instruction": "c", "input": "", "output": "d",
    "system": "s", "history": [["a", "b"]]}]=]), { prompt_messages = 0,
    messages = { system("s"), user("a"), assistant("b"), user("c"), assistant("d") } })
  support.raises(":1: the history must be", ask, "prompt", '{"instruction": "c", "history": "a"}')
end

function T.test_a_chat_is_asked_for_its_last_reply()
  local row = [[{"messages": [{"role": "user", "content": "a"},
    {"role": "assistant", "content": "b"}]}]]
  lu.assertEquals({ ask("prompt", row), ask("answer", row) }, { { user("a") }, "b" })
  lu.assertEquals(ask("conversation", row),
    { messages = { user("a"), assistant("b") }, prompt_messages = 0 })
  support.raises("no message of the assistant", ask, "conversation",
    '{"messages": [{"role": "user", "content": "a"}]}')
end

function T.test_sharegpt_calls_become_tool_calls()
  local row = [[{"tools": "[{\"name\": \"f\"}]", "conversations": [{"from": "human", "value": "a"},
    {"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {\"x\": 1}}"},
    {"from": "observation", "value": "2"}, {"from": "gpt", "value": "b"}]}]]
  local call = { type = "function", ["function"] = { name = "f", arguments = { x = 1 } } }
  lu.assertEquals(ask("conversation", row).messages, { user("a"),
    { role = "assistant", content = "", tool_calls = { call } }, said("tool")("2"),
    assistant("b") })
  lu.assertEquals(json.encode(ask("tools", row)), '[{"type":"function","function":{"name":"f"}}]')
  support.raises('message 1 of "conversations" is from "bard"', ask, "prompt",
    '{"conversations": [{"from": "bard", "value": "a"}]}')
end

function T.test_verl_and_names_that_lead_into_objects()
  local row = [[{"prompt": [{"role": "user", "content": "a"}], "reward_model":
    {"ground_truth": "7"}, "extra_info": {"question": "q", "answer": "It is 7."}}]]
  lu.assertEquals(ask("answer", row), "7")
  lu.assertEquals(ask("prompt", row, { prompt_key = "extra_info.question" }), "q")
  lu.assertEquals(ask("conversation", row, { answer_key = "extra_info.answer" }),
    { messages = { user("a"), assistant("It is 7.") }, prompt_messages = 1 })
  support.raises("(choose one with --answer-key)", ask, "conversation", row)
end

function T.test_plain_text_and_tokens()
  lu.assertEquals(ask("conversation", '{"question": "q", "answer": 5}'),
    { prompt = "q", completion = "5" })
  lu.assertEquals(ask("conversation", '{"text": "t"}'), { text = "t" })
  lu.assertEquals(ask("conversation", '{"input_ids": [5, 6, 0], "labels": [-100, 6, -100]}'),
    { ids = { 5, 6 }, labels = { -100, 6 } })
  support.raises('entry 1 of "labels" is neither', ask, "conversation",
    '{"input_ids": [5, 6], "labels": [6, -100]}')
end

function T.test_masks_hide_tokens_and_padding_is_cut_off()
  lu.assertEquals(ask("conversation", [[{"input_ids": [0, 5, 6, 7, 0],
    "attention_mask": [0, 1, 1, 1, 0], "completion_mask": [0, 0, 1, 1, 1]}]]),
    { ids = { 5, 6, 7 }, labels = { -100, 6, 7 } })
  support.raises('"assistant_masks" has 1 entry for 2 tokens', ask, "conversation",
    '{"input_ids": [5, 6], "assistant_masks": [1]}')
  for _, lengths in ipairs({ "[1]", "[3, -1]" }) do
    support.raises('"seq_lengths" must be lengths above 0 that cover', ask, "conversation",
      ('{"input_ids": [5, 6], "seq_lengths": %s}'):format(lengths))
  end
end

function T.test_pairs_with_a_prompt()
  lu.assertEquals(ask("pair", '{"prompt": "p", "chosen": "a", "rejected": "b"}'),
    { prompt = "p", chosen = "a", rejected = "b" })
  local expected = { prompt = { system("s"), user("p") }, chosen = { assistant("a") },
    rejected = { assistant("b") } }
  lu.assertEquals(ask("pair", '{"system": "s", "question": "p", "chosen": "a", "rejected": "b"}'),
    expected)
  lu.assertEquals(ask("pair", [[{"conversations": [{"from": "system", "value": "s"},
    {"from": "human", "value": "p"}], "chosen": {"from": "gpt", "value": "a"},
    "rejected": {"from": "gpt", "value": "b"}}]]), expected)
  support.raises('no column "rejected"', ask, "pair", '{"prompt": "p", "chosen": "a"}')
end

function T.test_pairs_that_hold_their_prompt()
  local row = { prompt = "p", chosen = { user("p"), assistant("a") },
    rejected = { user("p"), assistant("b") } }
  lu.assertEquals(ask("pair", json.encode(row)),
    { prompt = { user("p") }, chosen = { assistant("a") }, rejected = { assistant("b") } })
  row.rejected[1] = user("other")
  support.raises("replies to the same prompt", ask, "pair", json.encode(row))
  lu.assertEquals(ask("pair", '{"chosen": "Q: é", "rejected": "Q: è"}'),
    { prompt = "Q:", chosen = " é", rejected = " è", is_transcript = true })
end

function T.test_real_rows()
  local calls = 0
  for name, method in pairs({ ["instructions/alpaca_style.json"] = "conversation",
    ["instructions/sharegpt_toolcall.json"] = "conversation", ["preferences/pairs.json"] = "pair" })
  do
    local dataset = data.open(support.real_data(name))
    dataset:check(function(row)
      local prompt = dataset:prompt(row)
      lu.assertTrue(type(prompt) == "string" or prompt[#prompt].role ~= "assistant")
      for _, message in ipairs(dataset[method](dataset, row).messages or {}) do
        calls = calls + #(message.tool_calls or {})
      end
    end)
  end
  local text = support.read(support.real_data("instructions/sharegpt_toolcall.json"))
  lu.assertEquals(calls, select(2, text:gsub('"from": "function_call"', "")))
end

function T.test_usual_roles_are_read_in_any_letter_case()
  lu.assertEquals(ask("conversation", [[{"messages": [{"role": "SYSTEM", "content": "s"},
    {"role": "User ", "content": "a"}, {"role": "Narrator", "content": "n"},
    {"from": " GPT", "value": "b"}, {"role": "Assistant", "content": "c"}]}]]).messages,
    { system("s"), user("a"), said("Narrator")("n"), assistant("b"), assistant("c") })
end

function T.test_pairs_whose_prompt_is_not_found_are_warned_of_once()
  local _, stderr = support.succeed({ "-e", [[local rows = require("rille.data").open(...)
    rows:check(function(row) rows:pair(row) end)]],
    support.temp_file(".csv", "query,chosen,rejected\na,I do,I don't\nb,Yes,No\nc,Oui,Non\n") })
  lu.assertStrMatches(stderr, "warning: [^\n]*csv:3: the row has no prompt[^\n]*%-%-prompt%-key\n")
end

return T
