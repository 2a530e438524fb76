-- A completion, a line "=====" and a row's answer. Each verifier must give a verdict.
local documents = require("tests.fuzz.documents")
local json = require("rille.json")
local mutations = require("tests.fuzz.mutations")
local verifiers = require("rille.rewards.verifiers")

local pick, words = mutations.pick, documents.words
local ATOMS = words([[0 1 2 12 200 3000 .5 1.5 0.333333 1e308 1e-400 1e9999999999 1,000 2_3 x y x_1
  e i \pi \infty \emptyset \mathbb{R} 0.\overline{3} ½ \text{odd} (A) \{\} 9007199254740993]])
local FORMS = words([[@+@ @-@ @@ @*@ @/@ @^@ @^{@} -@ \pm@ @\pm@ @! (@) {@} |@| \frac{@}{@} \frac@@
  \binom{@}{@} \sqrt{@} \sqrt[@]{@} \sin@ \tan^{-1}(@) \log_{@}@ \ln(@) \exp(@) \lfloor@\rfloor
  \arccos(@) @\% @° @~million @\text{cm}^2 @~hours @:@ @=@ x=@ @<@ @<x\le@ x\ne~@ @\approx@ @\in@
  @,@ (@,@) [@,@) \{@,@\} \{x|@\} @\cup@ {@\over@} f(@,@) \begin{pmatrix}@\\@\end{pmatrix}
  \begin{pmatrix}@&@\\@&@\end{pmatrix}]])
local FRAMES = { "\\boxed{@}", "\\boxed{@}", "@", "The answer is @.", "#### @", "So $@$",
  "\\boxed{@} or \\boxed{@}", "<think>a</think><answer>\\boxed{@}</answer>", "Answer: @" }
local BETWEEN = "\n=====\n"

local function filled(form, depth, random)
  return (form:gsub("@", function()
    return random(0, depth) < 2 and filled(pick(FORMS, random), depth + 1, random)
      or pick(ATOMS, random)
  end))
end

-- One form inside itself, many times over.
local function tower(random)
  local form, answer = pick(FORMS, random), pick(ATOMS, random)
  local outer = pick({ "(\\pm@)", "\\{\\pm1,@\\}", "(@)", "@" }, random)
  local before, after = outer:gsub("@", { ["@"] = form }):match("^(.-)@(.*)$")
  local count = random(40)
  return before:rep(count) .. answer .. filled(after, 4, random):rep(count)
end

local function mutate(input, random)
  local way = random(5)
  local wanted = way == 1 and tower(random) or filled("@", 0, random)
  if way <= 3 then -- often nearly the same, which the comparison follows furthest
    local given = random(2) == 1 and filled("@", 0, random) or wanted:gsub("%d", function()
      return random(4) == 1 and filled("(@)", 3, random) or nil
    end)
    return pick(FRAMES, random):gsub("@", { ["@"] = given }) .. BETWEEN .. wanted
  end
  local at = random(#input + 1)
  return input:sub(1, at - 1) .. filled("@", 2, random) .. input:sub(at + random(0, 1))
end

local function read(input)
  local at = input:find(BETWEEN, 1, true) or #input + 1
  local sample, answer = { text = input:sub(1, at - 1) }, input:sub(at + #BETWEEN)
  for _, name in ipairs(json.keys(verifiers)) do
    local verifier = verifiers[name]
    local expected = verifier.expect and (verifier.expect(answer) or verifier.expect("1"))
    local verdict = verifier.score(sample, expected)
    assert(verdict == verdict and type(verdict) ~= "table", name .. " gives no verdict")
  end
end

return {
  seeds = function()
    return { "So \\boxed{\\frac{6}{4}}." .. BETWEEN .. "1.5",
      "**Answer:** (C) 12" .. BETWEEN .. "C",
      "We get $x = 2$, so she has forty-two eggs, 25%." .. BETWEEN .. "It is 9 * 2. #### 18",
      "<think>a</think><answer>\\boxed{3 < x \\le 4}</answer>" .. BETWEEN .. "(3,4]" }
  end,
  words = FORMS, mutate = mutate, read = read, quick_cases = 100,
}
