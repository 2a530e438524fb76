local json = require("rille.json")
local lu = require("luaunit")
local support = require("tests.support")
local text = require("tests.support.text")
local tokenizers = require("rille.text.tokenizer")
local T = {}

local TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}"
  .. "{{ mood }}{{ tools or '' }}{{ '>' if add_generation_prompt }}"
local CONFIG = '{"bos_token": {"content": "<|begin_of_text|>"}, "eos_token": null}'
local HELLO = { { role = "user", content = "hi" } }

local function load(files)
  return tokenizers.load(text.folder("llama3", nil, files))
end

local function with_template()
  return load({ ["chat_template.jinja"] = TEMPLATE, ["tokenizer_config.json"] = CONFIG })
end

function T.test_real_templates_render_as_in_transformers()
  local folder, templates = support.real_data("chat-templates"), {}
  local expected = json.read(text.FIXTURES .. "template-digests.json")
  local names = json.keys(expected)
  lu.assertEquals(#names, 7)
  for i, name in ipairs(names) do
    templates[i] = support.read(folder .. "/" .. name)
  end
  local renderings = text.render_all(templates, json.read(text.FIXTURES .. "conversations.json"))
  for i, name in ipairs(names) do
    for j, digest in ipairs(expected[name]) do
      local rendering = renderings[i][j]
      lu.assertEquals(rendering and text.digest(rendering), digest, ("%s, %d"):format(name, j))
    end
  end
end

function T.test_a_prompt_has_one_bos_token_with_a_template_or_without()
  local tokenizer = with_template()
  local bos = tokenizer:token_id("<|begin_of_text|>")
  for _, options in ipairs({ {}, { chat_template = false } }) do
    local ids = tokenizer:encode_prompt("hi", options)
    lu.assertEquals(ids[1], bos)
    lu.assertNotEquals(ids[2], bos)
  end
end

function T.test_a_llama_3_2_prompt_begins_with_one_bos_token_and_a_header()
  local template = support.read(support.real_data("chat-templates/llama-3.2-instruct.jinja"))
  local tokenizer = with_template()
  local ids = tokenizer:encode_prompt("hi", { chat_template = template })
  lu.assertEquals(tokenizer:decode({ ids[1], ids[2] }), "<|begin_of_text|><|start_header_id|>")
end

function T.test_options_shape_the_prompt()
  local tokenizer = with_template()
  local function prompt(...)
    return tokenizer:decode(tokenizer:encode_prompt(...), { skip_special = true })
  end
  lu.assertEquals(prompt("hi"), "user:hi;>")
  lu.assertEquals(prompt("hi", { chat_template = false, template_args = {} }), "hi")
  lu.assertEquals(prompt("hi", { chat_template = "{{ messages|length }}" }), "1")
  lu.assertEquals(prompt(HELLO, { system_prompt = "S" }), "system:S;user:hi;>")
  lu.assertEquals(#HELLO, 1)
  local own = { { role = "system", content = "own" }, HELLO[1] }
  lu.assertEquals(prompt(own, { system_prompt = "S" }), "system:own;user:hi;>")
  local options = { template_args = { mood = false }, tools = { { name = "f" } } }
  lu.assertEquals(prompt("hi", options), "user:hi;False[{'name': 'f'}]>")
end

function T.test_what_needs_a_template_is_refused_without_one()
  for reason, case in pairs({
    ["has none"] = { tokenizer = load() },
    ["switched off"] = { tokenizer = with_template(), chat_template = false },
  }) do
    local function encode(prompt, options)
      options.chat_template = case.chat_template
      return case.tokenizer:encode_prompt(prompt, options)
    end
    support.raises(reason, encode, HELLO, {})
    support.raises("a list of messages needs a chat template", encode, HELLO, {})
    support.raises("a system prompt needs", encode, "hi", { system_prompt = "S" })
    support.raises("a template argument needs", encode, "hi", { template_args = { a = 1 } })
    support.raises("a list of tools needs", encode, "hi", { tools = { {} } })
  end
end

function T.test_bad_prompts()
  local tokenizer = with_template()
  local function refuses(message, ...)
    support.raises(message, tokenizer.encode_prompt, tokenizer, ...)
  end
  for _, prompt in ipairs({ 12, {}, HELLO[1], json.null }) do
    refuses("a prompt must be a string, or a list", prompt)
  end
  refuses('message 2 must be an object with a string "role"', { HELLO[1], { from = "human" } })
  refuses('message 1 has no "content"', { { role = "user", text = "hi" } })
  refuses("cannot be named messages", "hi", { template_args = { messages = 1 } })
  refuses("writes no text", "hi", { chat_template = "" })
  refuses("mine.jinja:1:", "hi", { chat_template = "{{", template_name = "mine.jinja" })
end

function T.test_where_templates_are_found()
  local files = {}
  local function add(name, content, expected)
    files[name] = content
    lu.assertEquals(load(files).chat_template, expected)
  end
  add("tokenizer_config.json", "{}", nil)
  add("chat_template.json", '{"chat_template": "older"}', "older")
  add("tokenizer_config.json", '{"chat_template": "config"}', "config")
  add("chat_template.jinja", "file", "file")
  add("additional_chat_templates/short.jinja", "short", "file")
  lu.assertEquals(load(files):render_chat(HELLO, { template_name = "short" }), "short")
end

function T.test_named_templates()
  local list = { { name = "tool_use", template = "T" }, { name = "default", template = "D" } }
  local tokenizer = load({ ["tokenizer_config.json"] = json.encode({ chat_template = list }) })
  lu.assertEquals(tokenizer:render_chat(HELLO), "D")
  lu.assertEquals(tokenizer:render_chat(HELLO, { tools = { {} } }), "T")
  local message = "no chat template named rag, only default, tool_use"
  support.raises(message, tokenizer.render_chat, tokenizer, HELLO, { template_name = "rag" })
end

return T
