local Encoder = require("rille.inputs.encoder")
local images = require("tests.support.images")
local json = require("rille.json")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

local RGB = require("rille.fs").absolute(images.FOLDER .. "/rgb.png")
local OTHER = RGB:gsub("rgb%.png$", "other.png")

local function load()
  return rille.load(images.folder(), { frozen = true })
end

local function marked(samples)
  local lists = {}
  for i, sample in ipairs(samples) do
    lists[i] = require("rille.engine.image_tokens").marked_ids(sample)
  end
  return lists
end

local function user(...)
  return { { role = "user", content = { ... } } }
end

function T.test_every_layout_gives_the_same_prompt()
  local model, question = load(), { type = "text", text = "What?", image = json.null }
  local expected = images.samples(model)
  lu.assertEquals(marked(images.samples(model, images.FOLDER .. "/rows.parquet")), marked(expected))
  for _, ids in ipairs(marked(images.samples(model, training.data({
    { prompt = "What?", image = RGB },
    { problem = "<image>What?", Images = { { path = RGB } } },
    { prompt = "<|vision_start|><|image_pad|><|vision_end|>What?", image = RGB },
    { messages = user({ type = "image", image = "file://" .. RGB }, question) },
    { prompt = user({ type = "image_url", image_url = { url = RGB } }, question) },
    { conversations = { { from = "human", value = "<image>What?" } },
      images = json.encode({ RGB }) },
    { prompt_ids = expected[1].prompt_ids, images = { RGB } },
  })))) do
    lu.assertEquals(ids, marked(expected)[1])
  end
end

function T.test_a_checkpoint_that_spelt_out_parquets_bytes_still_knows_its_data()
  local dataset = require("rille.data").open(images.FOLDER .. "/rows.parquet")
  lu.assertNotEquals(dataset:fingerprint(), "b4b32e4ea40dc66b")
  lu.assertTrue(dataset:has_fingerprint("b4b32e4ea40dc66b"))
  lu.assertFalse(dataset:has_fingerprint("0123456789abcdef"))
end

function T.test_rows_whose_images_do_not_fit_are_refused()
  local model = load()
  local function refused(part, row, options)
    support.raises(part, images.samples, model, training.data({ row }), options)
  end
  refused(":1: the prompt has places for 2 images, but the row has 1",
    { prompt = "<image><image>", image = RGB })
  refused("places for 1 image, but the row has 0", { prompt = user({ type = "image" }) })
  refused('a part of the type "video"', { prompt = user({ type = "video", video = "a.mp4" }) })
  refused(":1: the row has a video", { prompt = "<video>What?", videos = { "a.mp4" } })
  refused(":1: the prompt must be a list of token ids", { prompt_ids = 5, image = RGB })
  refused("tokens for 0 images, but the row has 1", { prompt_ids = { 5, 6 }, image = RGB })
  refused("18 tokens for an image that takes 6",
    { prompt_ids = images.samples(model)[1].prompt_ids, image = RGB }, { max_pixels = 130 })
end

function T.test_a_place_for_an_image_without_its_column_gives_a_warning()
  local _, stderr = support.succeed({ "tokenize", "--model", images.folder(), "--data",
    training.data({ { prompt = "<image>What?", picture = RGB, videos = json.array() } }) })
  lu.assertStrContains(stderr, ":1: <image> is left as text")
end

function T.test_an_image_in_a_later_turn_is_seen_and_not_learnt()
  local model, row = load(), { images = { RGB, OTHER } }
  local messages = {
    { role = "user", content = "<image>a" }, { role = "assistant", content = "b" },
    { role = "user", content = "<image>c" }, { role = "assistant", content = "d" },
  }
  local encoder = Encoder.new(model, {})
  local whole = encoder:conversation({ messages = messages }, "rows:1", row)
  local last = encoder:conversation({ messages = messages, prompt_messages = 3 }, "rows:1", row)
  local logprobs = model:logprobs(whole, { skip_masked = true }):to_list()
  lu.assertEquals(#logprobs, 6)
  lu.assertEquals(table.move(logprobs, 4, 6, 1, {}), model:logprobs(last):to_list())
end

function T.test_a_pairs_replies_may_be_lists_of_parts()
  local encoder, row = Encoder.new(load(), {}), { image = RGB }
  local function pair(content)
    return encoder:pair({ prompt = { { role = "user", content = "a" } },
      chosen = { { role = "assistant", content = content } },
      rejected = { { role = "assistant", content = "c" } } }, "rows:1", row)
  end
  lu.assertEquals(pair({ { type = "text", text = "b", image = json.null } }), pair("b"))
  support.raises("rows:1: a reply has an image", pair, { { type = "image" } })
end

function T.test_what_generate_prints_scores_the_same()
  local folder = images.folder()
  local flags = { "--model", folder, "--max-new-tokens", "4", "--threads", "1" }
  local lines = training.output({ "generate", "--data", images.ROWS, table.unpack(flags) })
  for i, line in ipairs(training.output({ "score", "--model", folder, "--data",
    training.data(lines) })) do
    lu.assertEquals(line.logprobs, lines[i].logprobs)
  end
  lu.assertEquals(support.succeed({ "generate", "--prompt", "What?", "--image", OTHER,
    table.unpack(flags) }), lines[2].text .. "\n")
  lu.assertEquals(training.output({ "tokenize", "--model", folder, "--data", images.ROWS })[3],
    { prompt_ids = lines[3].prompt_ids })
  support.refuse({ "generate", "--model", training.folder("qwen2"), "--prompt", "a", "--image",
    RGB }, 2, "reads only text")
end

local function train(folder, ...)
  return training.train("--model", folder, "--data", images.ROWS, "--prompts-per-step", "4",
    "--group-size", "2", "--steps", "3", ...)
end

local function has_same_tower(out, folder)
  local name = "visual.blocks.0.attn.qkv.weight"
  return rille.allclose(training.weights(out .. "/model")[name],
    training.weights(folder)[name]:to("f32"))
end

function T.test_sharing_between_prompts_never_mistakes_one_image_for_another()
  local folder = images.folder()
  local plain, metrics = train(folder, "--no-reuse-rollout")
  lu.assertEquals(metrics[3].logprob_gap, 0)
  lu.assertFalse(has_same_tower(plain, folder))
  local shared, reused = train(folder, "--reuse-rollout", "--prefix-cache")
  lu.assertEquals(reused[3].logprob_gap, json.null)
  lu.assertTrue(training.result(shared) == training.result(plain))
  lu.assertEquals(runs.lines(shared .. "/samples.jsonl"), runs.lines(plain .. "/samples.jsonl"))
end

function T.test_a_frozen_tower_runs_once_for_each_image_and_changes_nothing()
  local folder = images.folder()
  local counter = training.patch([[hooks:wrap("op.cos", function(inner, x)
    io.stderr:write(x:size(2) == 4 and "encoded\n" or "") return inner(x) end)]])
  local out, metrics, messages = train(folder, "--freeze-vision", "--feature", counter)
  lu.assertEquals({ select(2, messages:gsub("encoded", "")), metrics[1].logprob_gap }, { 4, 0 })
  lu.assertTrue(has_same_tower(out, folder))
  lu.assertTrue(training.result(out)
    == training.result((train(folder, "--freeze-vision", "--no-reuse-image-embeds"))))
end

return T
