local lu = require("luaunit")
local rille = require("rille")
local T = {}

function T.test_views_share_memory_and_copies_do_not()
  local x = rille.zeros(2, 3)
  local copy, before = x:clone(), x:version()
  x:t()[3] = 1
  x:reshape(6)[1] = 2
  x[{ 2, { 1, 2 } }] = { 3, 4 }
  x:t():reshape(6)[2] = 9
  lu.assertEquals(x:to_table(), { { 2, 0, 1 }, { 3, 4, 1 } })
  lu.assertEquals(copy:sum():item(), 0)
  lu.assertEquals(x:version(), before + 3)
  lu.assertEquals({ #x, x:dim(), x:size(-1), x:size(), x:get(2, -2) }, { 2, 2, 3, { 2, 3 }, 4 })
end

function T.test_a_copy_between_overlapping_views_reads_the_old_values()
  local x, square = rille.arange(3000), rille.arange(4):reshape(2, 2)
  x[{ { 2 } }] = x[{ { 1, -2 } }]
  square:copy_from(square:t())
  lu.assertEquals({ x:get(2), x:get(1500), x:get(-1) }, { 0, 1498, 2998 })
  lu.assertEquals(square:to_table(), { { 0, 2 }, { 1, 3 } })
end

function T.test_a_packed_matrix_reads_and_writes_like_any_other()
  local plain = rille.arange(35 * 3, "f32"):reshape(35, 3)
  local packed = plain:pack()
  for _, x in ipairs({ plain, packed }) do
    x[{ { 15, 18 }, 2 }] = -1
    x[-1] = x[1]
  end
  lu.assertEquals({ packed:is_packed(), packed:is_contiguous() }, { true, false })
  lu.assertEquals(packed:to_table(), plain:to_table())
  lu.assertEquals(packed:t():flatten():to_list(), plain:t():flatten():to_list())
end

function T.test_empty_tensors_take_any_view_and_any_write()
  local empty = rille.zeros(0, 3):reshape(3, 0)
  empty[{ { 1, 2 } }] = 1
  lu.assertEquals(rille.cat({ empty, rille.ones(3, 1) }, 2):to_table(), { { 1 }, { 1 }, { 1 } })
  lu.assertEquals(empty:t():exp():cumsum(1):argsort().shape, { 0, 3 })
  lu.assertEquals(rille.ones(3):index_select(1, {}).shape, { 0 })
end

function T.test_printing()
  local matrix = rille.tensor({ { 1, -2.5 }, { 1e-7, 0 / 0 } }, { requires_grad = true })
  local freed = rille.ones(1)
  freed:free()
  for _, case in ipairs({
    { rille.tensor(1 / 3), "Tensor [] f32 0.33333" },
    { rille.tensor({ true, false }), "Tensor [2] bool [true, false]" },
    { rille.zeros(2, 0), "Tensor [2, 0] f32\n[]" },
    { rille.arange(1000), "Tensor [1000] i64 [0, 1, 2, ..., 997, 998, 999]" },
    { matrix, "Tensor [2, 2] f32 with grad\n[[    1,  -2.5],\n [1e-07,   nan]]" },
    { rille.arange(2):reshape(2, 1, 1), "Tensor [2, 1, 1] i64\n[[[0]],\n\n [[1]]]" },
    { rille.ones(1):expand(1 << 39, 1), "Tensor [549755813888, 1] f32\n[[1],\n [1],\n [1],\n ...,\n"
      .. " [1],\n [1],\n [1]]" },
    { freed, "Tensor (freed)" },
  }) do
    lu.assertEquals(tostring(case[1]), case[2])
  end
end

return T
