local Experts = require("rille.parallel.experts")
local comm = require("rille.comm")
local fp8 = require("rille.tensor.fp8")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

-- Two ranks and four experts that change nothing. Token t of rank r is 10r + t + 1 throughout.
local function worked_example(world)
  local experts = require("rille.parallel.experts").new(world, 4)
  local x = (rille.tensor({ { 1, 1 }, { 2, 2 }, { 3, 3 } }) + 10 * world.rank):to("bf16")
  local choices = rille.tensor(world.rank == 0 and { { 0, 1 }, { 1, 2 }, { 3, -1 } }
    or { { -1, -1 }, { 3, 0 }, { -1, 1 } }, "i64")
  local weights, layout = rille.full({ 3, 2 }, 0.5), experts:layout(choices)
  local normal = experts:dispatch(x, choices, weights, { expert_alignment = 2 })
  local direct = experts:dispatch_low_latency(x, choices, 4, { fp8 = false })
  local rows = {}
  for expert, count in ipairs(direct.counts) do
    rows[expert] = direct.x[expert]:narrow(1, 1, count):select(2, 1):to_list()
  end
  layout.is_token_in_rank = layout.is_token_in_rank:to_table()
  return { layout = layout,
    normal = { x = normal.x:select(2, 1):to_list(), topk_idx = normal.topk_idx:to_table(),
      weights = normal.topk_weights:to_table(), counts = normal.tokens_per_expert,
      again = experts:dispatch_again(-x, normal.handle):select(2, 1):to_list(),
      combined = experts:combine(normal.x, normal.handle):select(2, 1):to_list() },
    direct = { shape = direct.x.shape, rows = rows, ranges = direct.handle.ranges,
      tokens = direct.handle.tokens,
      combined = experts:combine_low_latency(direct.x, weights, direct.handle):select(2, 1)
        :to_list() } }
end

function T.test_matches_an_example_worked_by_hand()
  local first, second = table.unpack(comm.threads(2, worked_example))
  lu.assertEquals(first.layout, { tokens_per_rank = { 2, 2 }, tokens_per_host = { 3 },
    tokens_per_expert = { 1, 2, 1, 1 },
    is_token_in_rank = { { true, false }, { true, true }, { false, true } } })
  lu.assertEquals(first.normal, { x = { 1, 2, 12, 13 }, again = { -1, -2, -12, -13 },
    topk_idx = { { 0, 1 }, { 1, -1 }, { -1, 0 }, { -1, 1 } }, counts = { 2, 4 },
    weights = { { 0.5, 0.5 }, { 0.5, 0 }, { 0, 0.5 }, { 0, 0.5 } }, combined = { 1, 4, 3 } })
  lu.assertEquals(second.normal.topk_idx, { { -1, 0 }, { 1, -1 }, { 1, -1 } })
  lu.assertEquals(second.normal.combined, { 0, 24, 13 })
  lu.assertEquals(first.direct, { shape = { 2, 8, 2 }, rows = { { 1, 12 }, { 1, 2, 13 } },
    ranges = { { { start = 0, count = 1 }, { start = 1, count = 1 } },
      { { start = 0, count = 2 }, { start = 2, count = 1 } } },
    tokens = { { 0, 1 }, { 0, 1, 2 } }, combined = { 1, 2, 1.5 } })
  lu.assertEquals(second.direct.combined, { 0, 12, 6.5 })
end

-- Five ranks on hosts of three and two. Rank 0 has no token, and no token goes to rank 4.
local function across_hosts(world)
  local Spread, results = require("rille.parallel.experts"), {}
  local stream, tokens, choices = rille.random.stream(world.rank), 3 * world.rank, {}
  for token = 1, tokens do
    table.move(stream:shuffle({ -1, 0, 1, 2, 3, 4, 5, 6, 7 }), 1, 3, 3 * token - 2, choices)
  end
  local topk_idx = rille.tensor(choices, "i64"):reshape(tokens, 3)
  local x = (rille.arange(tokens) + 100 * world.rank):to("f32"):reshape(tokens, 1)
  local weights = rille.ones(tokens, 3)
  for name, host in pairs({ flat = "one", split = world.rank % 2 }) do
    local experts = Spread.new(world, 10, host)
    local got = experts:dispatch(x, topk_idx, weights)
    results[name] = { got.x:to_list(), got.topk_idx:to_list(), got.tokens_per_expert,
      experts:combine(got.x * (world.rank + 1), got.handle):to_list() }
  end
  local experts = Spread.new(world, 10, world.rank % 2)
  local hop, direct = experts:dispatch(x, topk_idx, weights).handle.hops[1],
    experts:dispatch_low_latency(x, topk_idx, 12, { fp8 = false })
  results.direct = experts:combine_low_latency(direct.x, weights, direct.handle):to_list()
  results.first_hop, results.choices, results.x = hop.send_counts, topk_idx:to_table(), x:to_list()
  return results
end

function T.test_a_token_crosses_to_a_host_once_and_the_results_are_the_same()
  for rank, result in ipairs(comm.threads(5, across_hosts)) do
    local combined, direct, host_copies, sent = {}, {}, 0, 0
    for token, row in ipairs(result.choices) do
      local seen = {}
      combined[token], direct[token] = 0, 0
      for _, expert in ipairs(row) do
        local owner, host = expert // 2, "host " .. expert // 2 % 2
        if expert >= 0 then
          direct[token] = direct[token] + result.x[token]
          combined[token] = combined[token] + (seen[owner] and 0 or (owner + 1) * result.x[token])
          host_copies, seen[owner], seen[host] = host_copies + (seen[host] and 0 or 1), true, true
        end
      end
    end
    for _, count in ipairs(result.first_hop) do
      sent = sent + count
    end
    lu.assertEquals(result.split, result.flat, "rank " .. rank - 1)
    lu.assertEquals({ result.flat[4], result.direct, sent }, { combined, direct, host_copies })
  end
end

-- The value of a code, by definition: a sign, four bits of exponent, three of fraction.
local function e4m3(code)
  local exponent, fraction = code >> 3 & 15, (code & 7) / 8
  local magnitude = exponent == 0 and fraction * 2 ^ -6 or (1 + fraction) * 2 ^ (exponent - 7)
  return code >= 128 and -magnitude or magnitude
end

function T.test_fp8_keeps_every_value_and_rounds_between_them_to_the_nearest_even()
  local rows, expected = {}, {}
  for i, share in ipairs({ 0, 0.001, 0.499, 0.5, 0.501, 0.999 }) do
    rows[i], expected[i] = { [127] = 448, [128] = -448 }, { [127] = 126, [128] = 254 }
    for code = 0, 125 do
      rows[i][code + 1] = e4m3(code) + share * (e4m3(code + 1) - e4m3(code))
      expected[i][code + 1] = code + (share > 0.5 and 1 or share == 0.5 and code % 2 or 0)
    end
  end
  local codes, scales = fp8.encode(rille.tensor(rows) / 4)
  lu.assertEquals(codes:to_table(), expected)
  lu.assertEquals(scales:to_list(), { 0.25, 0.25, 0.25, 0.25, 0.25, 0.25 })
  lu.assertEquals((fp8.decode(codes, scales)[1] * 4):to_list(), rows[1])
end

function T.test_fp8_scales_each_group_alone_and_keeps_a_nan()
  local x = rille.cat({ rille.zeros(1, 128), rille.full({ 1, 128 }, -896), rille.ones(1, 128) }, 2)
  x[1][384] = 0 / 0
  local codes, scales = fp8.encode(x)
  local values = fp8.decode(codes, scales):to_list()
  lu.assertAlmostEquals({ scales:get(1, 1) * 448e4, scales:get(1, 2) }, { 1, 2 }, 1e-6)
  lu.assertEquals({ values[1], values[129] }, { 0, -896 })
  lu.assertIsNaN(values[384])
end

function T.test_bad_routing_is_named()
  local experts, x = Experts.new(comm.world(), 4), rille.ones(1, 8)
  local function dispatch(row, options)
    return experts:dispatch(x, rille.tensor({ row }, "i64"), rille.ones(1, #row), options)
  end
  support.raises("token 0 chooses expert 4, but they are 0 to 3", dispatch, { 4 })
  support.raises("token 0 chooses expert 2 twice", dispatch, { 2, 2 })
  support.raises("multiple of 128 channels, not 8", dispatch, { 0 }, { fp8 = true })
  support.raises("y must be a matrix of 1 row, not [2, 8]", experts.combine, experts,
    rille.ones(2, 8), dispatch({ 0 }).handle)
  support.raises("the capacity must be at least 2, not 1", experts.dispatch_low_latency, experts,
    rille.ones(2, 8), rille.zeros(2, 1, "i64"), 1)
end

return T
