-- For a file of [templates, conversations], prints each rendering, or false where it is refused.
local errors = require("rille.errors")
local json = require("rille.json")
local tokenizer = require("rille.text.tokenizer").load("tests/fixtures/text/llama3")

local templates, conversations = table.unpack(json.read((...)))
local renderings = {}
for i, template in ipairs(templates) do
  renderings[i] = {}
  for j, conversation in ipairs(conversations) do
    conversation.template = template
    local ok, text = pcall(tokenizer.render_chat, tokenizer, conversation.messages, conversation)
    assert(ok or errors.is_failure(text), text)
    renderings[i][j] = ok and text
  end
end
print(json.encode(renderings))
