-- tokenizer.json, with a small vocabulary; then texts to encode, and ids to decode.
local documents = require("tests.fuzz.documents")
local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")
local mutations = require("tests.fuzz.mutations")
local support = require("tests.support")
local text = require("tests.support.text")
local tokenizers = require("rille.text.tokenizer")

local pick = mutations.pick
local KEYS = documents.words([[normalizer pre_tokenizer post_processor decoder lstrip rstrip
  single_word normalized special invert unk_token fuse_unk byte_fallback ignore_merges split
  prepend_scheme use_regex Regex String content]])
local STEPS = documents.words([[{"type":"NFC"} {"type":"Prepend","prepend":"▁"} {"type":"Fuse"}
  {"type":"Replace","pattern":{"String":"a"},"content":"aaaa"} {"type":"ByteFallback"}
  {"type":"Replace","pattern":{"String":"aaaa"},"content":"a"} "MergedWithNext" "Removed" "first"
  {"type":"Metaspace","replacement":"😀"} {"type":"Digits","individual_digits":false} "\u0020"
  {"type":"Strip","content":"a","start":9,"stop":0} {"type":"ByteLevel","add_prefix_space":false}
  {"type":"Split","pattern":{"String":""},"behavior":"MergedWithPrevious"} "\u0301" "%" "]"
  {"type":"Split","pattern":{"Regex":"a"},"behavior":"Isolated"}]])
local PATTERN_PARTS = documents.words([=[a a . . \s \S \d \p{L} \p{N} \P{Lu} \p{Han} [a-z] [^\s]
  [\p{L}&&[^\p{Han}]] []a*] é ^ $ \ | | * + ? *? +? ++ {2} {1,3} {2,} {999} ( ) (?: (?= (?! (?<=
  (?i: (?> [ ] { } && (a*)* (.|.) (?=.*)]=])
local TEXTS = { "", " ", ("a"):rep(40) .. "!", " é\u{301}\u{323}  12,345\r\n\0😀 中文's\u{10FFFF}",
  (" \n"):rep(50), "\xED\xA0\x80", "a\xC3" }

-- A fixture with the first 300 tokens of its vocabulary and the last, so that a case is quick.
local function seed_of(family)
  local document = json.read(text.FIXTURES .. family .. "/tokenizer.json")
  local vocab, merges = document.model.vocab, json.array()
  local spellings = json.keys(vocab)
  for i = 301, #spellings - 1 do
    vocab[spellings[i]] = nil
  end
  for _, merge in ipairs(document.model.merges) do
    local pair = type(merge) == "string" and { merge:match("^(.-) (.*)$") } or merge
    merges[#merges + 1] = vocab[pair[1]] and vocab[pair[2]] and vocab[table.concat(pair)] and merge
  end
  document.model.merges, document.truncation, document.padding = merges, nil, nil
  return json.encode(document)
end

local function some_pattern(random)
  local parts = {}
  for i = 1, random(8) do
    parts[i] = pick(PATTERN_PARTS, random)
  end
  return table.concat(parts):rep(random(4) == 1 and random(30) or 1)
end

local function mutate(input, random)
  local before, after = input:match('^(.-"Regex":)".-"(}.*)$')
  return before and random(3) == 1 and before .. json.encode(some_pattern(random)) .. after
    or documents.mutate(input, random, KEYS, STEPS)
end

-- Goes on after a clear failure, to reach the other calls too.
local function attempt(action, ...)
  local ok, result = pcall(action, ...)
  if not ok and not errors.is_failure(result) then
    error(result, 0)
  end
  return ok and result or nil
end

local function try_text(tokenizer, case, options)
  local ids = attempt(tokenizer.encode, tokenizer, case, options) or {}
  for _, id in ipairs(ids) do
    assert(id >= 0 and id < tokenizer.size, "an id is outside the vocabulary")
  end
  assert(utf8.len(tokenizer:decode(ids)), "a decoded text is not UTF-8")
  tokenizer:token_id(case)
end

local folder

local function read(input)
  folder = folder or support.temp_path()
  fs.make_folder(folder)
  support.write(folder .. "/tokenizer.json", input)
  local tokenizer, ids, from = tokenizers.load(folder), {}, #input * 7919 % (#input // 2 + 1)
  for _, case in ipairs(TEXTS) do
    try_text(tokenizer, case)
  end
  try_text(tokenizer, input:sub(from, from + 200))
  for i = 1, 40 do
    ids[i] = i % 4 == 0 and math.abs(tokenizer.size + 4 - i // 4) or (from + i) * i % 310
    tokenizer:token_id(tokenizer:token_bytes(ids[i]))
  end
  local decoded = tokenizer:decode(ids)
  try_text(tokenizer, decoded .. "  " .. decoded, { after = ids[40] })
  attempt(tokenizer.decode, tokenizer, { math.maxinteger, 2.0, -1 }, { skip_special = true })
end

return {
  seeds = function()
    local seeds = {}
    for i, family in ipairs(text.FAMILIES) do
      seeds[i] = seed_of(family)
    end
    return seeds
  end,
  words = STEPS, mutate = mutate, read = read, quick_cases = 60,
}
