local fs = require("rille.fs")
local lu = require("luaunit")
local MockHub = require("tests.support.mock_hub")
local resolve = require("rille.hub").resolve
local support = require("tests.support")
local T = {}

local function new_hub()
  return MockHub.new({
    ["config.json"] = "{}",
    ["tokenizer.json"] = "tokens",
    ["generation_config.json"] = "stops",
    ["model.safetensors"] = "weights",
    ["pytorch_model.bin"] = "unwanted",
    ["onnx/model.onnx"] = "unwanted too",
  })
end

local function shard(hub, weight_map)
  hub.files["model.safetensors"] = nil
  hub.files["model.safetensors.index.json"] = '{"weight_map": ' .. weight_map .. "}"
  hub.files["one.safetensors"], hub.files["two.safetensors"] = "first", "second"
end

local function assert_fails(hub, part, ...)
  local folder, failure = hub:resolve(...)
  lu.assertNil(folder)
  lu.assertStrContains(failure, part)
end

function T.test_a_folder_is_itself()
  lu.assertEquals(resolve("tests/fixtures"), "tests/fixtures")
  support.raises("Makefile is a file; a model is a folder", resolve, "Makefile")
end

function T.test_only_the_needed_files_come_in_the_standard_layout()
  local hub <close> = new_hub()
  hub.files["additional_chat_templates/tools.jinja"] = "template"
  local folder = assert(hub:resolve())
  lu.assertEquals(folder, hub.cache .. "/snapshots/" .. hub.commit)
  lu.assertEquals(fs.list(folder), { "additional_chat_templates", "config.json",
    "generation_config.json", "model.safetensors", "tokenizer.json" })
  for _, file in ipairs({ "model.safetensors", "additional_chat_templates/tools.jinja" }) do
    local etag = hub.etag(hub.files[file])
    lu.assertEquals(fs.read(folder .. "/" .. file), hub.files[file])
    lu.assertEquals(fs.absolute(folder .. "/" .. file), fs.absolute(hub.cache .. "/blobs/" .. etag))
    lu.assertTrue(fs.exists(hub.home .. "/hub/.locks/models--owner--tiny/" .. etag .. ".lock"))
  end
  lu.assertEquals(fs.read(hub.cache .. "/refs/main"), hub.commit)
  lu.assertEquals(fs.read(hub.cache .. "/.no_exist/" .. hub.commit .. "/chat_template.jinja"), "")
end

function T.test_a_cached_model_costs_no_request_until_it_is_refreshed()
  local hub <close> = new_hub()
  local old, old_commit = assert(hub:resolve()), hub.commit
  hub.commit, hub.files["config.json"] = ("b"):rep(40), "{ }"
  lu.assertEquals({ hub:resolve(), hub.requests }, { old, {} })
  local new = assert(hub:resolve('"owner/tiny", { refresh = true }'))
  lu.assertEquals({ fs.read(new .. "/config.json"), hub:resolve() }, { "{ }", new })
  lu.assertEquals(hub:resolve(('"owner/tiny@%s"'):format(old_commit)), old)
  lu.assertEquals(#fs.list(hub.cache .. "/blobs"), 5)
end

function T.test_a_failed_refresh_leaves_the_old_snapshot_in_use()
  local hub <close> = new_hub()
  local old = assert(hub:resolve())
  hub.commit, hub.files["model.safetensors"] = ("b"):rep(40), nil
  assert_fails(hub, "owner/tiny has no model.safetensors", '"owner/tiny", { refresh = true }')
  hub:shut_down()
  assert_fails(hub, "cannot refresh owner/tiny", '"owner/tiny", { refresh = true }')
  lu.assertEquals(hub:resolve(), old)
end

function T.test_shards_come_by_their_index_and_a_lost_one_comes_again()
  local hub <close> = new_hub()
  shard(hub, '{"a": "two.safetensors", "b": "one.safetensors", "c": "two.safetensors"}')
  local folder = assert(hub:resolve())
  fs.remove_tree(hub.cache .. "/blobs/" .. hub.etag("second"))
  assert_fails(hub, "lacks two.safetensors, and offline mode", '"owner/tiny", { offline = true }')
  lu.assertEquals(hub:resolve(), folder)
  lu.assertEquals(fs.read(folder .. "/one.safetensors") .. fs.read(folder .. "/two.safetensors"),
    "firstsecond")
end

function T.test_weights_can_be_left_out()
  local hub <close> = new_hub()
  local folder = assert(hub:resolve('"owner/tiny", { weights = false, revision = "refs/pr/1" }'))
  lu.assertFalse(fs.exists(folder .. "/model.safetensors"))
  lu.assertEquals(fs.read(hub.cache .. "/refs/refs/pr/1"), hub.commit)
  lu.assertEquals(fs.read(hub:resolve('"owner/tiny@refs/pr/1"') .. "/model.safetensors"), "weights")
end

function T.test_offline_mode_makes_no_request()
  local hub <close> = new_hub()
  assert_fails(hub, "owner/tiny: no such folder, nor a model of that name in " .. hub.home
    .. "/hub, and offline mode is on", nil, { TRANSFORMERS_OFFLINE = "Yes" })
  lu.assertEquals(hub.requests, {})
end

function T.test_a_snapshot_from_another_tool_serves_when_the_hub_cannot()
  local hub <close> = new_hub()
  local folder = hub.cache .. "/snapshots/" .. hub.commit
  fs.make_folder(folder)
  fs.make_folder(hub.cache .. "/refs")
  fs.write(hub.cache .. "/refs/main", hub.commit)
  for _, file in ipairs({ "config.json", "tokenizer.json", "model.safetensors" }) do
    fs.write(folder .. "/" .. file, hub.files[file])
  end
  lu.assertEquals({ hub:resolve(nil, { HF_HUB_OFFLINE = "1" }), hub.requests }, { folder, {} })
  lu.assertEquals(fs.read(hub:resolve() .. "/generation_config.json"), "stops")
  fs.remove_tree(hub.cache .. "/.no_exist")
  hub:shut_down()
  lu.assertEquals(hub:resolve(), folder)
  assert_fails(hub, hub.url .. " cannot be reached", '"owner/other"')
end

function T.test_each_refusal_has_its_message()
  local hub <close> = new_hub()
  assert_fails(hub, "a/tiny: no such folder, and no such model at " .. hub.url, '"a/tiny"')
  assert_fails(hub, 'the model has no revision "v2"', '"owner/tiny@v2"')
  hub.files["tokenizer.json"] = nil
  assert_fails(hub, "owner/tiny has no tokenizer.json")
  hub.files["config.json"] = nil
  assert_fails(hub, "the model has no config.json")
  function hub.intercept(_, answer)
    answer.status, answer.headers = 403, { ["X-Error-Code"] = "GatedRepo" }
  end
  assert_fails(hub, "the model is gated")
end

function T.test_no_name_leads_out_of_the_cache()
  local hub <close> = new_hub()
  for _, name in ipairs({ "../x", "/x/y", "./x", "a/b/c", "a/..", "a--b", "a b", "" }) do
    assert_fails(hub, "no such folder, nor is it a name on the hub", ("%q"):format(name))
  end
  assert_fails(hub, '"../../x" cannot name a file', '"owner/tiny@../../x"')
  for _, file in ipairs({ "../x.safetensors", hub.home .. "/x.safetensors" }) do
    shard(hub, ('{"a": "%s"}'):format(file))
    fs.remove_tree(hub.cache)
    assert_fails(hub, file .. '" cannot name a file')
  end
  for header, part in pairs({ ETag = "cannot name a file", ["X-Repo-Commit"] = "no commit" }) do
    function hub.intercept(_, answer)
      answer.headers[header] = "../../x"
    end
    fs.remove_tree(hub.cache)
    assert_fails(hub, part)
  end
end

function T.test_the_variables_that_place_the_cache()
  local hub <close> = new_hub()
  local home = support.temp_path()
  for root, variables in pairs({
    ["/.cache/huggingface/hub"] = { HF_HOME = "", XDG_CACHE_HOME = "" },
    ["/xdg/huggingface/hub"] = { HF_HOME = "", XDG_CACHE_HOME = home .. "/xdg" },
    ["/old"] = { HUGGINGFACE_HUB_CACHE = "~/old" },
    ["/new"] = { HUGGINGFACE_HUB_CACHE = "~/old", HF_HUB_CACHE = home .. "/new" },
  }) do
    variables.HOME, variables.HF_HUB_OFFLINE = home, "true"
    assert_fails(hub, " in " .. home .. root .. ",", nil, variables)
  end
end

return T
