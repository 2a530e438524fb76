-- rille and transformers each read a cache that the other filled from the real hub.
local lu = require("luaunit")
local real_model = require("tests.support.real_model")
local support = require("tests.support")
local T = {}

local NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"

local function rille_resolves(cache, offline)
  local script = ('print(require("rille.hub").resolve(%q, { weights = false }))'):format(NAME)
  local environment = { HF_HUB_CACHE = cache, HF_HUB_OFFLINE = offline }
  return support.succeed({ "-e", script }, environment):match("[^\n]*")
end

local function transformers_counts_tokens(cache, offline)
  local python = os.getenv("RILLE_TEST_PYTHON")
  lu.skipIf(python == nil, "RILLE_TEST_PYTHON is not set")
  local script = ("import transformers; print(len(transformers.AutoTokenizer.from_pretrained(%q)))")
    :format(NAME)
  local pipe <close> = io.popen(("HF_HUB_CACHE=%s HF_HUB_OFFLINE=%s %s -c %s")
    :format(support.quote(cache), offline, support.quote(python), support.quote(script)))
  return pipe:read("n")
end

function T.test_transformers_reads_what_rille_fetched()
  real_model()
  local cache = support.temp_path()
  rille_resolves(cache, "0")
  lu.assertEquals(transformers_counts_tokens(cache, "1"), 49152)
end

function T.test_rille_reads_what_transformers_fetched()
  local expected, cache = support.read(real_model() .. "/tokenizer.json"), support.temp_path()
  lu.assertEquals(transformers_counts_tokens(cache, "0"), 49152)
  lu.assertTrue(support.read(rille_resolves(cache, "1") .. "/tokenizer.json") == expected)
end

return T
