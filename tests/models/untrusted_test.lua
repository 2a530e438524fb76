-- Model folders that are made to do harm, given to the real program.
local fs = require("rille.fs")
local json = require("rille.json")
local lu = require("luaunit")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

local function generate(folder)
  return { "generate", "--model", folder, "--prompt", "a", "--max-new-tokens", "1", "--threads",
    "1", "--offline" }
end

local function with_file(name, text)
  return training.variant("qwen2", function(_, folder) fs.write(folder .. "/" .. name, text) end)
end

local function with_link(name, target)
  local folder = training.variant("qwen2")
  fs.make_folder(fs.parent(folder .. "/" .. name))
  os.remove(folder .. "/" .. name)
  fs.symlink(target, folder .. "/" .. name)
  return folder
end

function T.test_a_template_runs_no_code_and_reads_no_file()
  for template, message in pairs({
    ["{{ os.execute('true') }}"] = "'os' is undefined",
    ["{{ ''.__index.dump(range) }}"] = "this string has no '__index'",
    ["{{ messages[0].__newindex(messages, 1, 1) }}"] = "this dict has no '__newindex'",
    ["{{ 'print(1)'|load }}"] = "the filter 'load' is not supported",
    ["{% include 'config.json' %}"] = "the tag 'include' is not supported",
    ["{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"] = "nests deeper than",
  }) do
    support.refuse(generate(with_file("chat_template.jinja", template)), 1, "chat_template.jinja:1",
      message)
  end
end

function T.test_a_message_neither_floods_nor_steers_the_terminal()
  local folder = with_file("chat_template.jinja", "{{ raise_exception('\\x1b[2J' * 99999) }}")
  local message = support.rille(generate(folder)).stderr
  lu.assertStrContains(message, "\\x1b[2J")
  lu.assertTrue(#message < 5000 and not message:find("\27"))
end

function T.test_a_model_type_is_no_path()
  for _, name in ipairs({ "../../main", "..init", "llama\0" }) do
    local folder = training.variant("llama", function(config) config.model_type = name end)
    support.refuse(generate(folder), 1, "the supported architectures are")
  end
end

function T.test_a_shard_is_inside_the_folder()
  local outside = fs.absolute(training.folder("llama") .. "/model.safetensors")
  for _, shard in ipairs({ outside, "a/../" .. ("../"):rep(9) .. outside, "..\0", 7 }) do
    local index = json.encode({ weight_map = { a = shard } })
    support.refuse(generate(with_file("model.safetensors.index.json", index)), 1,
      "it must name a file in the model's folder")
  end
end

function T.test_an_adapter_names_no_file_beside_the_cache()
  local config = '{"peft_type": "LORA", "base_model_name_or_path": "a/b", "revision": "../../c"}'
  support.refuse(generate(with_file("adapter_config.json", config)), 1, "cannot name a file")
end

function T.test_a_template_is_no_link_to_a_private_file()
  local diary = support.temp_file(".txt", "dear diary")
  for _, name in ipairs({ "chat_template.jinja", "additional_chat_templates/default.jinja" }) do
    support.raises("outside the model's folder", require("rille.text.tokenizer").load,
      with_link(name, diary))
  end
end

function T.test_no_file_is_a_device()
  for _, name in ipairs({ "config.json", "generation_config.json", "tokenizer.json",
    "tokenizer_config.json", "model.safetensors.index.json", "model-00002-of-00003.safetensors",
    "adapter_config.json" }) do
    local refusal = name:find("^generation") and " is a link to" or ": it is a device"
    support.raises(name .. refusal, rille.load, with_link(name, "/dev/null"))
  end
end

function T.test_numbers_that_make_no_sense()
  for _, case in ipairs({ { "llama", "rms_norm_eps", 1e300 }, { "llama", "vocab_size", 0 },
    { "llama", "hidden_size", -32 }, { "llama", "original_max_position_embeddings", 0.5 },
    { "llama", "rope_scaling", { rope_type = "yarn", rope_theta = 1 }, "rope_theta" },
    { "qwen2_5_vl", "image_token_id", {} } }) do
    support.raises((case[4] or case[2]) .. " is ", rille.load,
      training.variant(case[1], function(config) config[case[2]] = case[3] end))
  end
  support.raises("the least area of an image", rille.load,
    training.variant("qwen2_5_vl", function(_, folder)
      fs.write(folder .. "/preprocessor_config.json", '{"min_pixels": 1e12, "max_pixels": 1e12}')
    end))
end

return T
