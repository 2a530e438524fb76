local fs = require("rille.fs")
local http = require("rille.host.http")
local lu = require("luaunit")
local MockHub = require("tests.support.mock_hub")
local support = require("tests.support")
local T = {}

local WEIGHTS = ("0123456789"):rep(10)

local function new_hub()
  local files = { ["config.json"] = "{}", ["tokenizer.json"] = "", ["model.safetensors"] = WEIGHTS }
  local hub = MockHub.new(files)
  hub.blob = hub.cache .. "/blobs/" .. hub.etag(WEIGHTS)
  return hub
end

-- Lets `change(answer, count)` alter the store's answers.
local function alter_store(hub, change)
  local count = 0
  function hub.intercept(request, answer)
    if request.to_store then
      count = count + 1
      change(answer, count)
    end
  end
end

local function busy(answer)
  answer.status, answer.headers, answer.body = 503, { ["Retry-After"] = 0 }, "try later"
end

-- Resolves the model, whose weights must be right. Gives the ranges that the store was asked for.
local function download(hub, variables)
  local folder = assert(hub:resolve(nil, variables))
  lu.assertEquals(fs.read(folder .. "/model.safetensors"), WEIGHTS)
  local ranges = {}
  for _, request in ipairs(hub.requests) do
    ranges[#ranges + 1] = request.to_store and (request.headers.range or "all") or nil
  end
  return ranges
end

function T.test_a_broken_download_goes_on_for_as_long_as_it_advances()
  local hub <close> = new_hub()
  alter_store(hub, function(answer)
    answer.sent = 15
  end)
  local ranges = download(hub)
  lu.assertEquals({ #ranges, ranges[1], ranges[7] }, { 7, "all", "bytes=90-" })
end

local WITHOUT_PAUSES = [[function()
  require("rille.host.system").sleep = function() end
  return require("rille.hub").resolve("owner/tiny")
end]]

for name, cut in pairs({
  before_any_byte = { head_sent = 0 }, in_the_status = { head_sent = 10 },
  in_the_first_header = { head_sent = 25 }, in_the_last_header = { head_sent = -9 },
  without_a_length = { has_no_length = true, sent = -2 },
}) do
  T["test_an_answer_that_is_cut_" .. name .. "_is_asked_for_again"] = function()
    local hub <close> = new_hub()
    local is_seen, is_hopeless = {}, true
    function hub.intercept(request, answer)
      local key = request.method .. request.path
      for field, value in pairs((is_hopeless or not is_seen[key]) and cut or {}) do
        answer[field] = value
      end
      is_seen[key] = not is_hopeless
    end
    lu.assertStrMatches(select(2, hub:call(WITHOUT_PAUSES)), "owner/tiny: .*cannot .*")
    is_hopeless = false
    local folder = assert(hub:call(WITHOUT_PAUSES))
    for file, content in pairs(hub.files) do
      lu.assertEquals(fs.read(folder .. "/" .. file), content)
    end
    lu.assertEquals(fs.read(hub.blob), WEIGHTS)
  end
end

function T.test_a_later_run_goes_on_from_a_failed_one()
  local hub <close> = new_hub()
  alter_store(hub, function(answer, count)
    answer.sent = 40
    return count > 1 and busy(answer)
  end)
  lu.assertStrContains(select(2, hub:resolve()), "download model.safetensors: HTTP status 503")
  lu.assertEquals({ fs.exists(hub.blob), fs.size(hub.blob .. ".incomplete") }, { false, 40 })
  hub.intercept = nil
  lu.assertEquals(download(hub), { "bytes=40-" })
end

function T.test_a_download_starts_again_if_it_cannot_go_on()
  for _, left in ipairs({ "stale", ("x"):rep(200) }) do
    local hub <close> = new_hub()
    fs.make_folder(fs.parent(hub.blob))
    fs.write(hub.blob .. ".incomplete", left)
    alter_store(hub, function(answer)
      answer.status, answer.headers, answer.body = 200, {}, WEIGHTS
    end)
    lu.assertEquals(#download(hub), 1)
  end
end

function T.test_a_file_of_the_wrong_size_never_enters_the_cache()
  for body, part in pairs({ [WEIGHTS .. "x"] = "more than the file's 100", x = "1 of 100" }) do
    local hub <close> = new_hub()
    alter_store(hub, function(answer)
      answer.status, answer.headers, answer.body = 200, { ["Retry-After"] = 0 }, body
    end)
    lu.assertStrContains(select(2, hub:resolve()), part)
    lu.assertFalse(fs.exists(hub.blob))
  end
end

function T.test_a_busy_hub_is_asked_again()
  local hub <close> = new_hub()
  function hub.intercept(_, answer)
    return #hub.requests % 4 == 1 and busy(answer)
  end
  lu.assertNotEquals(download(hub), {})
end

function T.test_the_token_goes_to_the_hub_alone()
  for token, variables in pairs({ hf_file = {}, hf_variable = { HF_TOKEN = "hf_variable" } }) do
    local hub <close> = new_hub()
    fs.make_folder(hub.home)
    fs.write(hub.home .. "/token", "hf_file\r\n")
    lu.assertEquals(download(hub, variables), { "all" })
    for _, request in ipairs(hub.requests) do
      lu.assertEquals(request.headers.authorization, not request.to_store and "Bearer " .. token
        or nil)
    end
  end
end

function T.test_a_token_cannot_add_a_header()
  local hub <close> = new_hub()
  lu.assertEquals(select(2, hub:resolve(nil, { HF_TOKEN = "a\r\nX: y" })),
    "HF_TOKEN must hold one token and nothing else")
  support.raises("one line", http.send, hub.url, { headers = { "A: b\nX: y" } }, print, print)
end

function T.test_redirects_are_few_and_stay_on_the_web()
  local hub <close> = new_hub()
  local own_file = "file://" .. support.temp_file("", WEIGHTS)
  local cases = { [own_file] = "refused a redirect", ["model.safetensors"] = "too many redirects" }
  for location, part in pairs(cases) do
    alter_store(hub, function(answer)
      answer.status, answer.headers = 302, { Location = location }
    end)
    lu.assertStrContains(select(2, hub:resolve()), part)
  end
end

function T.test_a_file_that_another_process_is_fetching_is_waited_for()
  local hub <close> = new_hub()
  local locks = hub.home .. "/hub/.locks/models--owner--tiny"
  fs.make_folder(locks)
  local lock = fs.lock(locks .. "/" .. hub.etag(WEIGHTS) .. ".lock")
  function hub.while_idle()
    if fs.read(hub.log):find("waiting for another download of model.safetensors") then
      fs.write(hub.blob, WEIGHTS)
      hub.while_idle = nil
      lock:close()
    end
  end
  lu.assertEquals(download(hub), {})
end

return T
